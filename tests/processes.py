"""The command line in child processes. Multiple hosts connect on the loopback address, with cluster detection off."""

import socket
import subprocess
import sys

from helpers import make_device_environment


def start_processes(*arguments, host_count=1, device_count=1, last_host_arguments=(), host_variables=lambda host: {}):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        cluster_flags = ["--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--num-processes", host_count]
    host_flags = [[*cluster_flags, "--process-id", host] for host in range(host_count)] if host_count > 1 else [[]]
    host_flags[-1] += last_host_arguments
    return [
        subprocess.Popen(
            [sys.executable, "-m", "rcgan_jax", *map(str, (*arguments, *flags))],
            env=make_device_environment(device_count) | host_variables(host),
            stderr=subprocess.PIPE,
            text=True,
        )
        for host, flags in enumerate(host_flags)
    ]


def wait_for_processes(processes, expected_status=0):
    try:
        stderr_texts = [process.communicate(timeout=600)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [expected_status] * len(processes), stderr_texts
    return stderr_texts
