"""No byte of a stack, a heap or a message reaches a trace, or anything that is made from one.

The stack and the heap of each client are kept full of the letter Z, and so are the messages where we can choose them.
"""

import pytest

from harness import mpi, nccl
from harness.leaks import MARKED, MARKER, assert_no_leak
from harness.mlx5 import ROCE


@pytest.mark.parametrize("kind", ["rc", "ud"])
def test_members_that_an_opcode_does_not_define(standin, rdmatrace, tmp_path, kind):
    result = standin.trace_unchanged("host_unset_members", kind, stdout="done\n")
    assert rdmatrace.counts(result.traces)["ibv_post_send"] == 56
    assert_no_leak(rdmatrace, result.traces, tmp_path)


@pytest.mark.parametrize("transport", ["rc_v", "rc_x", "ud_v"])
@pytest.mark.parametrize("doubles", [2, 125], ids=["inline", "copied"])
def test_open_mpi_over_ucx(mlx5, rdmatrace, tmp_path, ucx, transport, doubles):
    result = mpi.allreduce(mlx5, transport, ranks=2, steps=100, doubles=doubles, env=MARKED | {"LD_PRELOAD": MARKER} | ucx)
    assert result.status == 0, result.output
    assert_no_leak(rdmatrace, result.traces, tmp_path)


@pytest.mark.parametrize("transport", ["rc_v", "rc_x"])
@pytest.mark.parametrize("case", ["ok", "handled"])
def test_ucx(mlx5, rdmatrace, tmp_path, ucx, transport, case):
    result = mlx5.trace("ucp_cases", case, env=MARKED | {"UCX_TLS": transport, "UCX_RC_TIMEOUT": "20ms"} | ucx)
    assert result.status == (case == "handled"), result.output
    assert_no_leak(rdmatrace, result.traces, tmp_path)


@pytest.mark.parametrize(
    "command",
    [
        "ib_send_bw -F -n 20 -x 3 --use_old_post_send",
        "ib_send_lat -F -n 20 -x 3 -c UD",
        "ib_write_lat -F -n 20 -x 3 --use_old_post_send",
        "ib_atomic_bw -F -n 20 -x 3 --use_old_post_send",
        "ibv_rc_pingpong -n 20 -g 3 -s 16",
        "ibv_ud_pingpong -n 20 -g 3 -s 16",
    ],
)
def test_perftest_and_the_pingpongs(mlx5, rdmatrace, tmp_path, command):
    traces = mlx5.new_folder()
    server, client = mlx5.pair(*f"/usr/bin/{command}".split(), env=MARKED | ROCE | {"RDMATRACE_DIR": traces})
    assert (server.status, client.status) == (0, 0), server.output + client.output
    assert_no_leak(rdmatrace, traces, tmp_path)


@pytest.mark.conda
def test_nccl(mlx5, rdmatrace, tmp_path):
    result = nccl.ring(mlx5, steps=5, env=MARKED | {"LD_PRELOAD": MARKER})
    assert result.status == 0, result.output
    assert_no_leak(rdmatrace, result.traces, tmp_path)
