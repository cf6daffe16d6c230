import json

import numpy as np
import pytest
from helpers import SMALL_MRI, compute_centred_fft2, compute_relative_error, sample_complex_normal, write_scan

import rcgan_jax
from rcgan_jax.data.scan_cache import CacheSpec, load_cached_slices
from rcgan_jax.errors import InputError
from rcgan_jax.io import runs
from rcgan_jax.training.resolution import resolve_config

PADDED = np.abs(np.arange(32) - 16) <= 12
POINTS = np.random.default_rng(0).random((32, 32)) < 0.4
POINTS[12:20, 12:20] = True


@pytest.mark.parametrize(("mask", "mask_row_count"), [(PADDED, 0), (POINTS, 32)])
def test_compact_records_are_close_and_keep_the_zeros_of_kspace(tmp_path, mask, mask_row_count):
    frequencies = np.abs(np.arange(32) - 16)
    kspace = sample_complex_normal(0, 3, 2, 32, 32) * mask / (1 + np.hypot(*np.ix_(frequencies, frequencies))) ** 1.5
    indices = {write_scan(tmp_path / "a.h5", kspace.astype(np.complex64)): [0, 1, 2]}
    specs = [CacheSpec(indices, 32, 3, PADDED, "", mask_row_count, is_compact=flag) for flag in (False, True)]
    assert specs[1].record_dtype.itemsize < 0.56 * specs[0].record_dtype.itemsize
    for expected, actual in zip(*(load_cached_slices(spec, tmp_path / "cache", 2) for spec in specs), strict=True):
        assert actual["image"].dtype == np.complex64 and not actual["image"][..., 2].any()
        assert 0 < compute_relative_error(actual["image"], expected["image"]) < 5e-5
        np.testing.assert_array_equal(actual["acquired"], expected["acquired"])
        magnitudes = np.abs(compute_centred_fft2(actual["image"], (0, 1)))
        assert magnitudes[~np.broadcast_to(mask, (32, 32))].max() < 3e-7 * magnitudes.max()


def test_only_new_runs_default_to_a_compact_cache(tmp_path):
    def resolve_with(stored, **settings):
        return resolve_config(rcgan_jax.get_config("mri_tiny", SMALL_MRI | settings), stored)

    new_run = runs.RunDescription(resolve_with(None), {})
    assert new_run.config.data.compact_cache and resolve_with(new_run, **{"data.cache_workers": 3}).data.compact_cache
    description = json.loads(runs.encode_description(new_run))
    del description["config"]["data"]["compact_cache"], description["config"]["data"]["cache_workers"]  # release 0.4.0
    (tmp_path / runs.DESCRIPTION_FILE).write_text(json.dumps(description))
    for _ in range(2):  # resuming rewrites the description
        config = resolve_with(runs.read_description(tmp_path))
        assert config.data.compact_cache is False
        runs.write_description(tmp_path, runs.RunDescription(config, {}))
    with pytest.raises(InputError, match="data.compact_cache was False and is True"):
        resolve_with(runs.read_description(tmp_path), **{"data.compact_cache": True})
