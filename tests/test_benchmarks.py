import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "benchmarks" / "accelerator.py"


@pytest.mark.slow
def test_the_accelerator_benchmark_fills_its_tables_and_its_alternative_kernels_are_right(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=0")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    output = subprocess.check_output([sys.executable, SCRIPT, "--small", "--no-peers"], text=True, timeout=900)
    rows = [line.strip("| ").split(" | ") for line in output.splitlines() if line.startswith("| ")]
    assert {"Cold compilation", "Step from files", "Preparing, 1 thread(s)"} <= {row[0] for row in rows}
    for label in ("`mri`, sample", "`mri`, step", "`mri_paper`, sample", "`mri_paper`, step"):
        timing, profile = (row for row in rows if row[0] == label)
        assert timing[1].endswith(" ms") and int(profile[1]) > 0
    errors = [float(row[2]) for row in rows if row[0].startswith(("AᴴA", "Upsampling"))]
    assert len(errors) == 6 and max(errors) < 1e-3
