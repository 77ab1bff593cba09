"""Requests that fail, on built traces. test_faults.py has the same faults on Soft-RoCE."""

import signal

import pytest

from findings import assert_mentions, text_of


@pytest.fixture
def out(job):
    """The sending end of a connection that has worked."""
    sender, _ = job.connect(*job.processes(2), rnr_retry=2)
    sender.deliver(3)
    return sender


@pytest.mark.parametrize("length, rule", [(8256, "local-buffer"), (8192, "unexplained")])
def test_a_buffer_that_ends_past_its_mr(job, out, length, rule):
    out.send(length=length)
    out.complete_send("IBV_WC_LOC_PROT_ERR")
    assert job.verdict() == [("error", rule, [out.process])]


@pytest.mark.parametrize("has_receive", [False, True])
def test_a_peer_with_no_receive(job, out, has_receive):
    if has_receive:
        out.peer.receive()
    out.send()
    out.complete_send("IBV_WC_SUCCESS" if has_receive else "IBV_WC_RNR_RETRY_EXC_ERR")
    assert job.verdict() == [("error", "no-receive-posted", [out.peer.process])] * (not has_receive)


def test_a_failed_completion_that_was_only_counted_is_still_an_error(job, out):
    out.send(wr_id=4242)
    out.fail_unrecorded("IBV_WC_LOC_PROT_ERR")
    (finding,) = job.problems()
    assert (finding["severity"], finding["rule"]) == ("error", "unexplained")
    assert_mentions(text_of(finding), "4242", "IBV_WC_LOC_PROT_ERR", hex(out.qp_num), "dropped|overwritten")


def test_both_ends_of_a_receive_that_is_too_small_are_one_finding(job, out):
    out.peer.receive(length=64)
    out.send(length=100)
    out.peer.complete_receive("IBV_WC_LOC_LEN_ERR")
    out.complete_send("IBV_WC_REM_OP_ERR")
    (finding,) = job.problems()
    assert finding["rule"] == "receive-too-small"
    assert_mentions(text_of(finding), "100", "64", "IBV_WC_LOC_LEN_ERR")


@pytest.mark.parametrize("outstanding, rule", [(5, "cq-overrun"), (4, "unexplained")])
def test_more_signalled_sends_than_the_cq_holds(job, outstanding, rule):
    out, _ = job.connect(job.process(cqe=4), job.process())
    for _ in range(outstanding):
        out.send("IBV_WR_RDMA_WRITE")
    out.complete_send("IBV_WC_WR_FLUSH_ERR")
    assert [finding["rule"] for finding in job.problems()] == [rule]


def test_the_same_fault_in_many_ranks_is_one_finding_with_all_as_culprits(job):
    ranks = job.ranks(4)
    for sender in job.ring(ranks):
        sender.send(length=9000 + sender.process.pid)
        sender.complete_send("IBV_WC_LOC_PROT_ERR")
    assert job.verdict() == [("error", "local-buffer", ranks)]


def test_two_faults_at_one_site_stay_apart(job):
    a, b = job.processes(2)
    stale = a.register()
    a.deregister(stale)
    for fault in ({"length": 9000}, {"lkey": stale}):
        out, _ = job.connect(a, b)
        out.send(**fault)
        out.complete_send("IBV_WC_LOC_PROT_ERR")
    assert [(finding["rule"], finding["count"]) for finding in job.problems()] == [("local-buffer", 1)] * 2


@pytest.mark.parametrize("error_s", [-90, 90])
def test_the_order_of_two_hosts_faults_does_not_depend_on_their_clocks(job, error_s):
    first, second = job.process(host="node1", clock_error_s=error_s), job.process(host="node2")
    out, _ = job.connect(first, second)
    out.deliver()
    out.send(length=9000)
    out.complete_send("IBV_WC_LOC_PROT_ERR")
    job.wait(5)
    second.register(addr=0x900000, access="IBV_ACCESS_REMOTE_WRITE", error="EINVAL")
    assert job.verdict() == [("error", "local-buffer", [first]), ("error", "mr-access-flags", [second])]


def test_a_request_on_an_inherited_qp_is_checked_against_the_parents_peer(standin, rdmatrace):
    finding = rdmatrace.findings(standin.trace("host_flood", "fails_in_child").traces)[0]
    assert finding["rule"] == "remote-buffer" and "is not the key of any of the peer's MRs" in finding["message"]


@pytest.mark.parametrize(
    "request_, rule, likely",
    [({"lkey": 0xBAD}, "local-buffer", False), ({"length": 8000}, "request-invalid", True), ({}, "path-lost", True)],
)
def test_a_peer_that_broke_its_qp_and_never_polled_is_blamed_before_the_network(job, request_, rule, likely):
    out, into = job.connect(*job.processes(2, port={"max_msg_sz": 4096}))
    out.deliver(3)
    into.send("IBV_WR_RDMA_WRITE", **request_)
    out.time_out()
    assert job.verdict() == [("error", rule, [into.process] * bool(request_))]
    assert job.problems()[0]["likely"] == likely


def test_the_target_of_a_bad_request_is_not_called_its_own_peer(job, out):
    out.peer.receive()
    out.send("IBV_WR_RDMA_WRITE", rkey=0xBAD)
    out.peer.complete_receive("IBV_WC_WR_FLUSH_ERR")
    (finding,) = job.problems()
    assert (finding["rule"], finding["pid"]) == ("remote-buffer", out.peer.process.pid)
    assert "the peer is" not in text_of(finding)


@pytest.mark.parametrize("earlier", [0, 2**32])
def test_a_send_to_a_dead_peer_is_outstanding_however_many_went_before(job, earlier):
    out, into = job.connect(job.process(), job.process(host="node1"), timeout=0)
    out.deliver(3)
    into.receive()
    into.process.killed_by(signal.SIGKILL)
    out.send()
    out.has_carried(earlier)
    out.process.spin()
    job.wait(3)
    out.process.exit(1)
    assert job.verdict() == [("error", "peer-gone", [into.process])]
    assert "never completed" in job.text()


@pytest.mark.parametrize("opcode, needs_a_receive", [("IBV_WR_SEND", True), ("IBV_WR_RDMA_WRITE", False)])
def test_rnr_retry_is_evidence_only_for_a_request_that_needs_a_receive(job, opcode, needs_a_receive):
    out, into = job.connect(*job.processes(2), timeout=0)
    into.receive()
    out.send(opcode)
    out.process.spin()
    job.wait(3)
    out.process.exit(1)
    assert ("rnr_retry is 7" in job.text()) == needs_a_receive
