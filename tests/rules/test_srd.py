"""EFA's SRD QPs, on the stand-in and on built traces. Neither the real libefa nor a device takes part."""

import pytest

from findings import assert_first, assert_mentions, problems, text_of
from harness.builder import EFA

ON_EFA = {"STANDIN_PROVIDER": "efa"}
RNR = {"status": "IBV_WC_RNR_RETRY_EXC_ERR", "vendor_err": 10}


@pytest.mark.parametrize("messages, size", [(100, "64M"), (20000, "256K")], ids=["whole", "overwritten"])
def test_sends_that_are_refused_and_sent_again_are_routine(standin, rdmatrace, messages, size):
    result = standin.trace("host_quirks", "srd", messages, "stays", env=ON_EFA | {"RDMATRACE_SIZE": size})
    assert result.status == 0, result.output
    (note,) = rdmatrace.findings(result.traces)
    assert (note["severity"], note["rule"], note["count_is_partial"]) == ("note", "recovered", messages > 100)
    assert note["count"] == 10 or note["count_is_partial"]


def test_requests_that_complete_out_of_order_are_each_joined(standin, rdmatrace):
    result = standin.trace("host_quirks", "srd", 8, "stays", env=ON_EFA)
    polls = rdmatrace.show("--call", "ibv_poll_cq", result.traces)
    assert [wc["wr_id"] for poll in polls for wc in poll["wc"] if wc["wr_id"] != 9] == [2, 1] * 4
    sender = rdmatrace.summary(result.traces)["qps"][0]
    assert [row["latency_ns"]["count"] for row in sender["opcodes"].values()] == [8]


def test_a_real_error_is_not_hidden_by_earlier_routine_ones(standin, rdmatrace):
    result = standin.trace("host_quirks", "srd", 100, "gone", env=ON_EFA)
    assert result.stdout == "status 15, vendor_err 9\n"
    diagnosis = rdmatrace.diagnose("--saw", "status=15", result.traces)
    (finding,) = problems(diagnosis["findings"])
    assert_first([finding], "peer-gone", "had been destroyed", "the destination QP does not exist")
    assert (diagnosis["saw"]["is_cause"], diagnosis["saw"]["rule"]) == (True, "peer-gone")


@pytest.fixture
def out(job):
    """An SRD QP that has sent a message to one on another host."""
    sender, receiver = (job.process(host=f"node{n}", device=EFA).qp(srd=True) for n in (1, 2))
    sender.address(receiver)
    sender.deliver()
    return sender


@pytest.mark.parametrize(
    "status, vendor_err, rule, words",
    [
        ("IBV_WC_RESP_TIMEOUT_ERR", 13, "srd-error", "stopped answering"),
        ("IBV_WC_RESP_TIMEOUT_ERR", 15, "address-unreachable", "security group"),
        ("IBV_WC_REM_OP_ERR", 14, "srd-error", "no address handle"),
        ("IBV_WC_REM_INV_REQ_ERR", 11, "receive-too-small", "too short"),
        ("IBV_WC_GENERAL_ERR", 77, "unexplained", "0x4d (77)"),
    ],
)
def test_a_status_means_what_efa_means_by_it(job, out, status, vendor_err, rule, words):
    out.process.port(max_msg_sz=4096)
    out.send("IBV_WR_RDMA_READ" if vendor_err != 11 else "IBV_WR_SEND", length=8192 if vendor_err != 11 else 64)
    out.complete_send(status, vendor_err=vendor_err)
    job.wait(3)
    (finding,) = job.problems()
    assert_first([finding], rule, words)
    assert "subnet manager" not in text_of(finding)


def test_a_read_above_max_msg_sz_is_checked_against_the_peers_mr(job, out):
    out.process.port(max_msg_sz=4096)
    out.send("IBV_WR_RDMA_READ", length=8192, rkey=0xBAD00)
    out.complete_send("IBV_WC_REM_ACCESS_ERR", vendor_err=7)
    assert_first(job.findings(), "remote-buffer", "0xbad00", "is not the key")


def test_a_peer_that_was_killed_is_the_culprit(job, out):
    out.peer.process.killed_by(9)
    out.send()
    out.complete_send("IBV_WC_REM_INV_RD_REQ_ERR", vendor_err=9)
    out.process.exit(1)
    assert job.verdict() == [("error", "peer-gone", [out.peer.process])]


def test_a_last_message_to_a_peer_that_has_finished_is_no_fault(job, out):
    out.peer.process.exit(0)
    out.send()
    out.complete_send("IBV_WC_REM_INV_RD_REQ_ERR", vendor_err=9)
    assert job.verdict() == []


def test_an_error_after_which_the_peer_is_reached_again_is_a_warning(job, out):
    out.send()
    out.complete_send("IBV_WC_RESP_TIMEOUT_ERR", vendor_err=13)
    out.deliver()
    assert job.verdict() == [("warning", "srd-error", [])]


@pytest.mark.parametrize("gets_through", [False, True])
def test_a_sender_that_gives_up_on_a_peer_with_no_receive(job, out, gets_through):
    for _ in range(5):
        job.wait(1)
        out.send()
        out.complete_send(**RNR)
    out.deliver(gets_through)
    out.process.exit(1)
    assert job.verdict() == [("error", "no-receive-posted", [out.peer.process])] * (not gets_through)


def test_a_request_that_later_ones_overtook_is_still_awaited(job, out):
    out.send(wr_id=41)
    out.peer.receive()
    out.send(wr_id=42)
    out.complete_send(wr_id=42)
    out.process.spin()
    job.wait(5)
    out.process.exit(1)
    assert_mentions(job.problems()[0]["message"], "wr_id 41", "never completed")


@pytest.mark.parametrize("is_hidden", [False, True])
def test_a_rank_that_gave_up_unseen_is_only_the_likely_culprit(job, is_hidden):
    sender, receiver = (rank.qp(srd=True) for rank in job.ranks(2, device=EFA))
    sender.address(receiver)
    sender.deliver()
    if is_hidden:
        receiver.process.hide_data_path()
    receiver.process.exit(1)
    sender.send()
    sender.complete_send("IBV_WC_REM_INV_RD_REQ_ERR", vendor_err=9)
    job.wait(1)
    sender.process.exit(1)
    assert [(each["rule"], each["likely"]) for each in job.problems()] == [("peer-gone", is_hidden)]
