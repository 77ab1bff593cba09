"""A request that the provider refuses without following its pointers must not crash the host. On the real libmlx5."""

import signal

import pytest

from harness.mlx5 import ROCE
from harness.viewer import posted_ids

# The request itself shows that it will be refused.
PLAINLY_GARBAGE = {
    "send_count": "ibv_post_send",
    "send_opcode": "ibv_post_send",
    "after_a_good_send": "ibv_post_send",
    "receive_count": "ibv_post_recv",
    "receive_count_within_the_send_limit": "ibv_post_recv",
    "shared_receive_count": "ibv_post_srq_recv",
    "sge_list": "ibv_wr_complete",
    "inline_list": "ibv_wr_complete",
}
TO_FULL_QUEUE = {
    "send_to_full_queue": "ibv_post_send",
    "chain_to_full_queue": "ibv_post_send",
    "receive_to_full_queue": "ibv_post_recv",
}


@pytest.mark.parametrize("scenario, call", (PLAINLY_GARBAGE | TO_FULL_QUEUE).items())
def test_the_host_runs_on_and_the_refusal_is_recorded(mlx5, rdmatrace, scenario, call):
    result = mlx5.trace_unchanged("host_garbage", scenario, stdout="refused\n", env=ROCE)
    refusal = [each for each in rdmatrace.show("--failed", result.traces) if each["depth"] == 0][-1]
    assert refusal["call"] == call
    assert call == "ibv_wr_complete" or "'wr_id': 4242" in str(refusal["args"])


@pytest.mark.parametrize("scenario", PLAINLY_GARBAGE)
def test_plain_garbage_needs_no_signal_handler_of_ours(mlx5, scenario):
    mlx5.trace_unchanged("host_garbage", scenario, "own_handler", stdout="refused\n", env=ROCE)


def test_a_wild_pointer_that_the_provider_follows_still_kills_and_the_post_is_recorded(mlx5, rdmatrace):
    result = mlx5.trace_unchanged("host_garbage", "accepted_send", stdout="", status=128 + signal.SIGSEGV, env=ROCE)
    assert posted_ids(rdmatrace.show(result.traces)) == [1, 2, 4242]
