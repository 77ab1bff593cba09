"""A bad exit that no failure accounts for: what the process last did, was told or waited for. On built traces."""

from signal import SIGABRT, SIGSEGV, SIGTERM

import pytest

from findings import text_of
from harness.builder import CONNECTX, SOFT_ROCE

WRITE = "IBV_WR_RDMA_WRITE"


@pytest.fixture
def out(job):
    return job.connect(*job.processes(2), rnr_retry=3)[0]


def first(job):
    return job.findings()[0]


def give_up_waiting(job, process):
    process.spin()
    job.wait(3)
    process.exit(1)


@pytest.mark.parametrize("error", ["EINTR", "EAGAIN"])
@pytest.mark.parametrize("goes_on", [False, True])
def test_a_routine_failure_is_the_cause_only_if_the_process_gave_up_on_it(job, out, error, goes_on):
    process = out.process
    process.call("ibv_get_async_event", process.context, error, context=process.context)
    if goes_on:
        out.deliver()
    else:
        out.destroy()
    process.exit(1)
    expected = [("error", "call-refused" if error == "EINTR" else "missed-poll", [process])]
    assert job.verdict() == ([] if goes_on else expected)


@pytest.mark.parametrize("call, error, words", [("ibv_fork_init", "EINVAL", "registered"), ("ibv_fork_init", "EIO", None)])
def test_an_error_with_one_meaning_for_its_call(job, call, error, words):
    process = job.process()
    process.call(call, error=error)
    process.exit(1)
    assert first(job)["rule"] == ("call-refused" if words else "unexplained")
    assert not words or words in first(job)["message"]


@pytest.mark.parametrize("goes_on", [False, True])
def test_the_failure_that_a_process_gave_up_after_comes_before_one_that_it_went_on_from(job, goes_on):
    a, b = job.processes(2)
    broken, other = job.connect(a, b)[0], job.connect(a, b)[0]
    broken.send(length=9000)
    broken.complete_send("IBV_WC_LOC_PROT_ERR")
    job.wait(1)
    other.deliver(goes_on)
    a.register(addr=0x900000, access="IBV_ACCESS_REMOTE_WRITE", error="EINVAL")
    a.exit(1)
    assert [rule for _, rule, _ in job.verdict()] == ["local-buffer", "mr-access-flags"][:: -1 if goes_on else 1]


@pytest.mark.parametrize("length, likely", [(0, True), (64, False)])
def test_the_target_of_a_write_is_told_what_the_write_did(job, out, length, likely):
    out.stream(1, length=length)
    out.peer.process.exit(1)
    note = first(job)
    assert (note["rule"], note["likely"]) == ("ended-badly", likely)
    assert f"RDMA_WRITE with wr_id 1, of {length} bytes" in note["cause"] and ("num_sge" in note["fix"]) == likely


@pytest.mark.parametrize("seconds", [0, 5])
def test_the_last_message_is_described_only_if_the_exit_came_right_after_it(job, out, seconds):
    out.deliver()
    job.wait(seconds)
    out.peer.process.exit(1)
    assert ("SEND with wr_id 1, of 64 bytes" in first(job)["cause"]) == (seconds == 0)
    assert not first(job)["likely"] and job.problems() == []


@pytest.mark.parametrize("awaits_reply", [True, False])
def test_a_sends_completion_that_may_have_been_taken_for_a_receives(job, out, awaits_reply):
    if awaits_reply:
        out.receive()
    out.deliver()
    out.process.exit(1)
    assert ("still outstanding on the same CQ" in first(job)["cause"]) == awaits_reply


@pytest.mark.parametrize("status", [1, 0])
def test_a_flush_that_the_program_asked_for_and_gave_up_on(job, out, status):
    out.receive()
    out.modify(qp_state="IBV_QPS_ERR")
    out.complete_receive("IBV_WC_WR_FLUSH_ERR")
    out.process.exit(status)
    assert ("took a flush for a failure" in job.text()) == (status == 1)


@pytest.mark.parametrize(
    "signalled, together, words",
    [(False, False, "unsignalled"), (True, True, "gave 2 at once"), (True, False, "wait only for what was posted")],
)
def test_a_wait_is_held_against_what_was_posted(job, out, signalled, together, words):
    out.send(WRITE, signalled=signalled)
    out.send(WRITE)
    if together:
        out.complete_sends(["IBV_WC_SUCCESS"] * 2)
    else:
        [out.complete_send() for _ in range(1 + signalled)]
    give_up_waiting(job, out.process)
    text = text_of(first(job))
    assert f"2 sends ({1 + signalled} signalled)" in text and words in text
    assert ("unsignalled" in text, "at once" in text) == (not signalled, together)


@pytest.mark.parametrize("has_receive", [False, True])
def test_a_poller_that_is_stopped_where_nothing_could_complete_is_not_called_well(job, has_receive):
    (process,) = job.processes(1)
    out, _ = job.connect(process, process)
    if has_receive:
        out.receive()
    out.send(WRITE, signalled=False)
    process.spin()
    job.wait(5)
    process.killed_by(SIGTERM)
    assert job.verdict() == []
    assert any(each["rule"] == "stood-still" and "unsignalled" in each["cause"] for each in job.findings()) != has_receive


@pytest.mark.parametrize("crashes", [False, True])
def test_an_unawaited_request_explains_a_bad_exit_but_no_crash(job, out, crashes):
    out.send(WRITE)
    out.process.killed_by(SIGSEGV) if crashes else out.process.exit(1)
    assert ("did not wait" in text_of(first(job))) != crashes


@pytest.mark.parametrize("is_closed", [True, False])
def test_an_srq_is_not_flushed(job, is_closed):
    out, into = job.connect(*job.processes(2), srq=True)
    into.receive()
    if is_closed:
        into.modify(qp_state="IBV_QPS_ERR")
    give_up_waiting(job, into.process)
    assert ("are not flushed" in job.text()) == is_closed


@pytest.mark.parametrize("timeout, must_have_ended", [(14, True), (0, False), (22, False)])
def test_a_request_that_outlasts_all_its_tries_is_not_blamed_on_the_peer(job, timeout, must_have_ended):
    out, _ = job.connect(*job.processes(2), timeout=timeout, rnr_retry=3)
    out.send(WRITE)
    give_up_waiting(job, out.process)
    assert ("num_entries" in first(job)["fix"]) == must_have_ended


@pytest.mark.parametrize(
    "device, peer_host, must_have_ended", [(SOFT_ROCE, "node1", False), (SOFT_ROCE, "node0", True), (CONNECTX, "node1", True)]
)
def test_soft_roce_never_runs_out_of_seven_retries(job, device, peer_host, must_have_ended):
    out, _ = job.connect(job.process(device=device), job.process(host=peer_host), rnr_retry=3)
    out.send(WRITE)
    job.wait(10)
    give_up_waiting(job, out.process)
    assert ("num_entries" in first(job)["fix"]) == must_have_ended
    assert ("retry_cnt is 7" in first(job)["evidence"]) == (device is SOFT_ROCE)


@pytest.mark.parametrize("posts_again", [False, True])
def test_a_batch_that_was_aborted(job, out, posts_again):
    out.stream(1)
    out.abort_a_batch()
    if posts_again:
        out.stream(1)
    give_up_waiting(job, out.process)
    assert ("ibv_wr_abort" in first(job)["cause"]) != posts_again


@pytest.mark.parametrize("changes_state", [False, True])
def test_a_change_of_attributes_that_left_the_state_alone(job, changes_state):
    a, b = job.processes(2)
    out, into = a.qp(), b.qp()
    out.connect(into, rnr_retry=3)
    into.modify(**({"qp_state": "IBV_QPS_INIT"} if changes_state else {}), pkey_index=0)
    out.send()
    out.complete_send("IBV_WC_RETRY_EXC_ERR")
    assert first(job)["rule"] == "peer-not-ready"
    assert ("lacks IBV_QP_STATE" in first(job)["cause"]) != changes_state


@pytest.mark.parametrize("access, is_offered", [("IBV_ACCESS_LOCAL_WRITE|IBV_ACCESS_REMOTE_WRITE", True), (0, False)])
def test_the_key_that_would_have_allowed_an_access(job, out, access, is_offered):
    target = out.peer.process
    target.deregister(target.mr)
    target.register(access=access)
    out.send(WRITE)
    out.complete_send("IBV_WC_REM_ACCESS_ERR")
    assert first(job)["rule"] == "remote-buffer"
    assert ("of the peer's mr#2" in first(job)["fix"]) == is_offered


def test_a_ranks_last_input_is_not_guessed_at(job):
    ranks = job.ranks(2)
    job.ring(ranks)
    ranks[0].killed_by(SIGABRT)
    assert "last input" not in job.text()


@pytest.mark.parametrize("has_receive", [False, True])
def test_a_named_mistake_keeps_its_own_fix_when_its_culprit_gives_up_too(job, out, has_receive):
    out.deliver()
    if has_receive:
        out.deliver()
    else:
        out.send()
        out.complete_send("IBV_WC_RNR_RETRY_EXC_ERR")
    out.peer.process.exit(1)
    assert ("last input" in first(job)["cause"], first(job)["fix"].startswith("post receives")) == (has_receive, not has_receive)


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_crash_right_after_memory_was_freed(job, out, goes_on):
    out.process.call("ibv_free_device_list", list=0x1000)
    out.deliver(goes_on)
    out.process.killed_by(SIGSEGV)
    assert ("ibv_free_device_list had just freed" in job.text()) != goes_on


@pytest.mark.parametrize("goes_on", [False, True])
def test_the_answer_of_a_query_that_the_process_gave_up_on(job, out, goes_on):
    process = out.process
    process.call("ibv_query_port", process.context, context=process.context, port_num=1, port_attr={"lid": 0})
    out.deliver(goes_on)
    process.exit(1)
    assert ("on RoCE the lid is 0" in first(job)["fix"]) != goes_on


@pytest.mark.parametrize("mask", [0, "IBV_SRQ_LIMIT"])
def test_a_change_whose_mask_selects_nothing(job, mask):
    process = job.process()
    srq = process.srq()
    process.call("ibv_modify_srq", srq, srq=srq, srq_attr_mask=mask)
    process.exit(1)
    assert ("srq_attr_mask is 0" in first(job)["cause"]) == (mask == 0)


@pytest.mark.parametrize("has_polled", [False, True])
def test_a_wr_id_is_the_bad_pointer_only_if_a_completion_gave_it(job, out, has_polled):
    out.receive(wr_id=0)
    if has_polled:
        out.peer.send()
        out.complete_receive()
    out.process.killed_by(SIGSEGV, fault_address=8)
    assert ("took the wr_id" in job.text()) == has_polled
