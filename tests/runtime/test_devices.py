import jax
import pytest
from helpers import assert_rejected, run_cli


@pytest.mark.parametrize(("backend", "cause"), [("cpu", "JAX found only the CPU"), ("gpu", "data.path is not set")])
def test_a_run_that_requires_an_accelerator_starts_only_on_one(tmp_path, capsys, monkeypatch, backend, cause):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    status = run_cli("train", "--config", "mri_tiny", "--workdir", tmp_path / "run", "--require-accelerator")
    assert_rejected(capsys, status, cause)


def test_training_logs_its_devices_first(tmp_path, capsys):
    run_cli("train", "--config", "mri", "--workdir", tmp_path / "run")
    assert capsys.readouterr().err.startswith(f"Devices: {jax.device_count()} × {jax.devices()[0].device_kind}, on 1")
