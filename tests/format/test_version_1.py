"""Traces of format version 1, which `record` made on Soft-RoCE, stay readable. Never record them again."""

import lzma
from pathlib import Path

import pytest

from harness.viewer import completions, outline, pick


@pytest.fixture
def kept(tmp_path):
    """Unpacks the traces of both ends of a program."""

    def unpack(program):
        for path in Path(__file__).parent.glob(f"version_1/{program}/*.xz"):
            (tmp_path / path.stem).write_bytes(lzma.decompress(path.read_bytes()))
        return tmp_path

    return unpack


def test_calls_are_read_with_their_nesting_and_errors(kept, rdmatrace):
    assert outline(rdmatrace.show(kept("without_gid") / "1.rdmatrace")) == [
        (0, "ibv_get_device_list", None),
        (0, "ibv_open_device", None),
        (1, "ioctl", "ENOSPC"),
        (0, "ibv_alloc_pd", None),
        (0, "ibv_reg_mr", None),
        (1, "ibv_reg_mr_iova2", None),
        (0, "ibv_create_cq", None),
        (0, "ibv_create_qp", None),
        (0, "ibv_query_qp", None),
        (0, "ibv_modify_qp", None),
        (0, "ibv_post_recv", None),
        (0, "ibv_post_recv", None),
        (0, "ibv_query_port", None),
        (0, "ibv_modify_qp", "EINVAL"),
        (1, "ioctl", "EINVAL"),
    ]


def test_a_failure_is_read_with_its_arguments_and_stack(kept, rdmatrace):
    call = rdmatrace.show("--failed", "--call", "ibv_modify_qp", kept("without_gid"))[0]
    assert pick(call["args"]["attr"], "qp_state", "dest_qp_num") == ("IBV_QPS_RTR", 0x12)
    assert pick(call["stack"][0], "module", "offset") == ("/usr/bin/ibv_rc_pingpong", 0x46DA)


def test_a_failure_is_diagnosed_from_its_evidence(kept, rdmatrace):
    traces = kept("without_gid")
    (finding,) = rdmatrace.findings(traces)
    assert pick(finding, "rule", "severity") == ("grh-required", "error")
    assert "::ffff:192.0.2.1" in finding["evidence"]
    assert [row["ending"] for row in rdmatrace.diagnose(traces)["coverage"]["processes"]] == ["exited with 1"] * 2


def test_events_requests_and_completions_are_read(kept, rdmatrace):
    calls = rdmatrace.show(kept("rping") / "1.rdmatrace")
    assert [call["args"]["event"]["event"] for call in calls if call["call"] == "rdma_ack_cm_event"] == [
        "RDMA_CM_EVENT_CONNECT_REQUEST",
        "RDMA_CM_EVENT_ESTABLISHED",
        "RDMA_CM_EVENT_DISCONNECTED",
    ]
    sent = [wr for call in calls if call["call"] == "ibv_post_send" for wr in call["args"]["wr"]]
    assert [(wr["opcode"], wr["sg_list"][0]["length"]) for wr in sent] == [
        ("IBV_WR_RDMA_READ", 64),
        ("IBV_WR_SEND", 16),
        ("IBV_WR_RDMA_WRITE", 64),
        ("IBV_WR_SEND", 16),
    ]
    assert [wc["status"] for wc in completions(calls)] == ["IBV_WC_SUCCESS"] * 6 + ["IBV_WC_WR_FLUSH_ERR"]


def test_an_orderly_end_gives_only_notes(kept, rdmatrace):
    findings = {pick(finding, "rule", "severity") for finding in rdmatrace.findings(kept("rping"))}
    assert ("drained", "note") in findings
    assert {severity for _, severity in findings} == {"note"}


def test_counts_outlast_overwriting(kept, rdmatrace):
    traces = kept("wrapped")
    counts = rdmatrace.counts(traces)
    assert pick(counts, "ibv_create_qp_ex", "ibv_wr_send", "ibv_post_recv", "ibv_poll_cq") == (2, 3000, 3994, 5303)
    assert len(rdmatrace.show(traces)) == 6346
    assert "overwritten" in rdmatrace.diagnose(traces)["coverage"]["blind_spots"][0]
