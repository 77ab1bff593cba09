"""UCX with the real libmlx5, on the simulated card."""

import pytest

from harness.mlx5 import ROCE

MESSAGES = 20


@pytest.mark.parametrize("link", [{}, ROCE], ids=["infiniband", "roce"])
@pytest.mark.parametrize("transport", ["rc_v", "rc_x"])
def test_messages_arrive_as_untraced(mlx5, check_readable, ucx, transport, link):
    env = {"UCX_TLS": transport} | ucx | link
    result = mlx5.trace_unchanged("ucp_cases", "ok", stdout=f"{MESSAGES} messages sent\n", env=env)
    summary = check_readable(result.traces, processes=2)
    if transport == "rc_v":
        assert all(process["sends"] >= MESSAGES for process in summary["processes"])  # Each message is acknowledged.
    else:
        assert summary["calls"]["mlx5dv_devx_obj_create"]["count"] >= 2  # A QP at each end.


@pytest.mark.parametrize("transport", ["rc_v", "rc_x"])
def test_a_killed_peer_is_reported_to_the_program_as_untraced(mlx5, check_readable, ucx, transport):
    env = {"UCX_TLS": transport, "UCX_RC_TIMEOUT": "20ms"} | ucx
    stdout = "send 10: Endpoint timeout; handler: Endpoint timeout\n"
    result = mlx5.trace_unchanged("ucp_cases", "handled", stdout=stdout, status=1, env=env)
    summary = check_readable(result.traces, processes=2)
    if transport == "rc_v":
        assert summary["failed_completions"]["IBV_WC_RETRY_EXC_ERR"] >= 1
