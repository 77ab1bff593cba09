"""Where a data path is hidden, the viewer names a setting that shows it. These tests follow what it prints."""

import re
import sys

import pytest

from harness import mpi, process
from harness.build import from_conda_forge

MESSAGES = 200

# Prints the value that libfabric has read for each variable that it knows.
LIST_LIBFABRIC_SETTINGS = """
import ctypes, sys
class Param(ctypes.Structure):
    text = ctypes.c_char_p
    _fields_ = [("name", text), ("type", ctypes.c_int), ("help", text), ("value", text)]
params, count = ctypes.POINTER(Param)(), ctypes.c_int()
ctypes.CDLL(sys.argv[1]).fi_getparams(ctypes.byref(params), ctypes.byref(count))
for param in params[: count.value]:
    print(f"{param.name.decode()}={(param.value or b'').decode()}")
"""


def advised_settings(rdmatrace, traces):
    (line,) = [line for line in rdmatrace.text("diagnose", traces, statuses=(0, 1)).splitlines() if "shows it" in line]
    return dict(re.findall(r"\b([A-Z][A-Z_]+)=(\w+(?:,\w+)*)", line))


def sends(rdmatrace, traces):
    return rdmatrace.counts(traces).get("ibv_post_send", 0)


def test_the_advice_for_ucx_shows_the_traffic(mlx5, rdmatrace, ucx):
    def trace_perftest(settings):
        # With error handling (-e), UCX does without shared memory, as it must between two hosts.
        command = ["/usr/bin/env", "ucx_perftest", "-t", "tag_bw", "-n", MESSAGES, "-w", 0, "-e"]
        traces = mlx5.new_folder()
        server, client = mlx5.pair(*command, env=mlx5.env(traces, **ucx, **settings))
        assert (server.status, client.status) == (0, 0), server.output + client.output
        return traces

    hidden = trace_perftest({"UCX_TLS": "^tcp"})
    assert sends(rdmatrace, hidden) == 0
    visible = trace_perftest(advised_settings(rdmatrace, hidden))
    assert sends(rdmatrace, visible) >= MESSAGES
    assert "shows it" not in rdmatrace.text("diagnose", visible)


def test_the_advice_for_ucx_keeps_a_job_working(mlx5, rdmatrace, ucx):
    """These programs connect by worker address, for which UCX needs a datagram transport beside the reliable one."""
    advice = advised_settings(rdmatrace, mlx5.trace("ucp_cases", "ok", env=ucx).traces)
    mlx5.trace_unchanged("ucp_cases", "ok", stdout="20 messages sent\n", env=ucx | advice)
    result = mpi.allreduce(mlx5, "rc_x", steps=10, env=ucx | advice)
    assert (result.status, result.stdout, result.stderr) == (0, "10 steps right\n", "")


def test_the_advice_for_gpus_keeps_a_job_working(mlx5, rdmatrace, ucx):
    """With no GPU, this shows only that UCX takes the list, and that the job still runs."""
    traces = mlx5.trace("ucp_cases", "ok", env=ucx).traces
    addition = re.search(r"add (\w+) to that list for GPU memory", rdmatrace.text("summary", traces)).group(1)
    transports = f"{advised_settings(rdmatrace, traces)['UCX_TLS']},{addition}"
    result = mlx5.run("ucp_cases", "ok", env=ucx | {"UCX_TLS": transports})
    assert (result.status, result.stdout.splitlines()[-1]) == (0, "20 messages sent")


def advice_for_efa(standin, rdmatrace):
    return advised_settings(rdmatrace, standin.trace_unchanged("host_quirks", "efa_own_queues", stdout="").traces)


def test_a_hidden_data_path_on_efa_gets_advice(standin, rdmatrace):
    assert advice_for_efa(standin, rdmatrace) == {"FI_EFA_USE_DATA_PATH_DIRECT": "0"}


@pytest.mark.conda
def test_libfabric_reads_the_setting_that_is_advised_for_efa(standin, rdmatrace):
    """There is no EFA device to follow the advice on. Debian 12's libfabric is older than the setting."""
    advice = advice_for_efa(standin, rdmatrace)
    library = from_conda_forge("libfabric") / "lib/libfabric.so.1"
    known = process.run([sys.executable, "-c", LIST_LIBFABRIC_SETTINGS, library], advice).stdout.splitlines()
    assert advice and {f"{name}={value}" for name, value in advice.items()} <= set(known)
