"""Checks of the accelerator code path that run on a CPU."""

import re
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from helpers import make_equispaced_mask, sample_complex_normal

import rcgan_jax
from rcgan_jax.batch import Batch
from rcgan_jax.methods import build_method
from rcgan_jax.metrics import cfid, fid
from rcgan_jax.ops import backend
from rcgan_jax.physics import BlockSensing, Downsampling, MulticoilMRI, views
from rcgan_jax.runtime.mesh import DataParallelMesh
from rcgan_jax.supn import SparseFactor


@pytest.fixture
def cuda_device(monkeypatch):
    """A stand-in for the device from which the backend settings are chosen."""
    device = SimpleNamespace(compute_capability="9.0")
    monkeypatch.setattr(
        backend,
        "jax",
        SimpleNamespace(default_backend=lambda: "gpu", local_devices=lambda: [device], config=jax.config),
    )
    return device


def lower_for_cuda(function, *arguments):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()


def list_convolution_types(text):
    return set(re.findall(r"stablehlo\.convolution.*x(\w+)>$", text, re.MULTILINE))


@pytest.mark.parametrize("name", ["mri_small", "mri_paper", "varnet_tiny", "score_tiny", "dual_domain_cs"])
def test_train_step_lowers_for_cuda_and_tpu_with_bfloat16_convolutions_and_no_float64(name, cuda_device):
    method = build_method(rcgan_jax.get_config(name), views.rss, ["all"], None, DataParallelMesh.from_devices())
    batch = Batch(
        sample_complex_normal(0, 1, 32, 32, 8),
        MulticoilMRI(make_equispaced_mask(32)[None, None]),
        group=np.zeros(1, int),
    )
    if name == "dual_domain_cs":
        batch = Batch(None, BlockSensing.gaussian(0.25, 4), np.zeros((1, 2, 2, 1, 4), "f4"), group=batch.group)
    state = jax.eval_shape(method.init_state, jax.random.key(0), batch)
    traced = jax.jit(method.train_step).trace(state, jax.random.key(0), batch)
    for platform in ("cuda", "tpu"):
        lowered = traced.lower(lowering_platforms=(platform,))
        text = lowered.as_text()
        assert list_convolution_types(text) == {"bf16"}
        assert "f64>" not in text
        assert {leaf.dtype.name for leaf in jax.tree.leaves(lowered.out_info)} == {"float32", "int32"}


@pytest.mark.parametrize(
    ("capability", "expected"), [("7.0", "float32"), ("7.5", "float32"), ("8.0", "bfloat16"), ("12.0", "bfloat16")]
)
def test_bfloat16_is_used_only_where_the_device_has_it(capability, expected, cuda_device):
    cuda_device.compute_capability = capability
    assert backend.get_network_dtype() == expected


@pytest.mark.parametrize(("float32", "expected"), [(False, "bf16"), (True, "f32")])
def test_the_float32_option_removes_bfloat16_and_tf32(float32, expected, cuda_device):
    sampler = rcgan_jax.load("pretrained:mri", float32=float32)
    # No other test uses this shape, so the program is traced with this device's settings.
    y, op = sample_complex_normal(0, 1, 21, 23, 3), MulticoilMRI(make_equispaced_mask(23))
    text = lower_for_cuda(rcgan_jax.Sampler.sample, sampler, jax.random.key(0), y, op)
    assert list_convolution_types(text) == {expected}
    assert ("DEFAULT" not in text) == float32


def test_frechet_distances_whitening_and_data_consistency_use_no_tf32():
    def compute_results(features, images, factor):
        distances = cfid(features, features, features[:, None].repeat(2, 1)), fid(features, features)
        projected = [op.project(images, op.apply(images[::-1])) for op in operators]
        return distances, projected, factor.solve(factor.apply_matrix(images))

    operators = BlockSensing.gaussian(0.25, 4), Downsampling.from_factor(2), MulticoilMRI(np.arange(8) % 2)
    factor = SparseFactor.from_maps(np.ones((8, 8, 5), "f4"), 1)
    text = lower_for_cuda(compute_results, np.ones((64, 4), "f4"), np.ones((2, 8, 8, 1), "f4"), factor)
    assert "HIGHEST" in text and "DEFAULT" not in text
