"""No byte of a message, and nothing that a reused ibv_wc held, reaches a trace. These run on the real libmlx5."""

import pytest

from harness.mlx5 import ROCE
from harness.viewer import completions, pick
from kept import SMALL_MESSAGE_PARTS, parts_in


def received(calls):
    return [wc for wc in completions(calls) if wc["opcode"] == "IBV_WC_RECV"]


@pytest.mark.parametrize("api", ["old", "new", "dv"])
def test_a_message_inside_the_completion_entry_is_not_recorded(mlx5, rdmatrace, api):
    result = mlx5.trace("verbs_cases", "small", api)
    assert parts_in(result.trace_files[0].read_bytes(), SMALL_MESSAGE_PARTS) == []
    (wc,) = received(rdmatrace.show(result.traces))
    assert pick(wc, "byte_len", "wc_flags") == (32, [])
    assert pick(wc, "src_qp", "slid", "sl", "dlid_path_bits") == (None,) * 4


def test_the_text_says_that_src_qp_was_left_out(mlx5, rdmatrace):
    text = rdmatrace.text("show", "--class", "poll", mlx5.trace("verbs_cases", "small").traces)
    assert "src_qp=<not recorded> (undefined on RC; peer is 0x" in text


@pytest.mark.parametrize("room", [1, 8])
def test_what_a_reused_wc_held_is_not_recorded(mlx5, rdmatrace, room):
    result = mlx5.trace("host_completions", "leftovers", room, env=ROCE)
    assert result.status == 0, result.stderr
    assert b"ZZZZ" not in result.trace_files[0].read_bytes()
    by_id = {wc["wr_id"]: wc for wc in completions(rdmatrace.show(result.traces))}
    assert [pick(by_id[wr_id], "opcode", "byte_len", "imm_data", "pkey_index") for wr_id in range(1, 6)] == [
        ("IBV_WC_RDMA_WRITE", None, None, None),
        ("IBV_WC_RDMA_READ", 8, None, None),
        ("IBV_WC_RECV", 8, None, None),
        ("IBV_WC_SEND", None, None, None),
        (None, None, None, None),
    ]
    assert (by_id[1]["vendor_err"], "vendor_err" in by_id[1]["undefined"], by_id[1]["src_qp"]) == (0, True, None)
    assert pick(by_id[5], "status", "vendor_err") == ("IBV_WC_LOC_PROT_ERR", 0x52)


@pytest.mark.parametrize("api, poll", [("old", "ibv_poll_cq"), ("new", "ibv_start_poll")])
def test_an_injected_status_has_no_vendor_err(mlx5, rdmatrace, api, poll):
    result = mlx5.trace("verbs_cases", "small", api, env={"RDMATRACE_INJECT": f"{poll}:status=RETRY_EXC_ERR"})
    assert {pick(wc, "status", "vendor_err") for wc in completions(rdmatrace.show(result.traces))} == {
        ("IBV_WC_RETRY_EXC_ERR", 0)
    }


@pytest.mark.parametrize("sharing, is_kept", [("alone", True), ("mixed", False)])
def test_the_sender_on_an_unknown_qp_is_kept_only_if_the_cq_has_no_connected_qp(mlx5, rdmatrace, sharing, is_kept):
    result = mlx5.trace("host_completions", "anonymous_datagram", sharing, env=ROCE)
    (wc,) = received(rdmatrace.show(result.traces))
    assert pick(wc, "qp", "src_qp") == (None, int(result.stdout) if is_kept else None)
