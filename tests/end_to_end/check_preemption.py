"""Two hosts train from a bucket into a bucket on an unreliable local server, are killed, and resume."""

import shutil
import time

from bucket_server import RandomFailures, serve_bucket, upload_directory
from helpers import SMALL_MRI, format_flags, read_untimed_history
from processes import start_processes, wait_for_processes

from rcgan_jax.io import runs

SETTINGS = SMALL_MRI | {"train.steps": 60, "train.checkpoint_every": 20, "train.log_every": 10, "validation.every": 20}


def test_a_killed_run_ends_with_the_uninterrupted_result(scan_directory, tmp_path, monkeypatch):
    def start_hosts(run, data_path, cache_dir):
        flags = format_flags(SETTINGS | {"data.path": data_path, "data.cache_dir": cache_dir})
        arguments = "train", "--config", "mri_tiny", "--workdir", run, *flags
        return start_processes(*arguments, host_count=2, host_variables=get_host_variables)

    def get_host_variables(host):
        return {"XDG_CACHE_HOME": str(tmp_path / f"host{host}")}

    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    compiled = tmp_path / "host0/rcgan_jax/compiled"
    # With one directory for both hosts the cache is on, and the first host fills it.
    with monkeypatch.context() as patch:
        patch.setenv("JAX_COMPILATION_CACHE_DIR", str(compiled))
        wait_for_processes(start_hosts(tmp_path / "uninterrupted", scan_directory, ""))
    assert list(compiled.glob("jit_run_step-*"))

    failures, paths = RandomFailures(20), ("gs://bucket/run", "gs://bucket/scans", "gs://bucket/cache")
    with serve_bucket(failures) as (objects, environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        upload_directory(objects, scan_directory, "scans")
        hosts = start_hosts(*paths)
        try:
            while "run/checkpoints/20/commit_success.txt" not in objects:
                assert all(host.poll() is None for host in hosts), [host.communicate()[1] for host in hosts]
                time.sleep(0.02)
        finally:
            for host in hosts:
                host.kill()
        wait_for_processes(hosts, expected_status=-9)
        shutil.rmtree(tmp_path / "host1")  # a new machine replaces it
        for stderr in wait_for_processes(start_hosts(*paths)):
            print(stderr)
            assert "Resuming from step 20" in stderr and "The compilation cache is off" in stderr
            assert "Traceback" not in stderr

    print(f"{failures.failure_count} of {failures.request_count} requests failed")
    assert failures.failure_count > 20
    assert objects[f"run/{runs.SAMPLER_FILE}"][0] == (tmp_path / "uninterrupted" / runs.SAMPLER_FILE).read_bytes()
    (tmp_path / runs.HISTORY_FILE).write_bytes(objects[f"run/{runs.HISTORY_FILE}"][0])
    assert read_untimed_history(tmp_path) == read_untimed_history(tmp_path / "uninterrupted")
