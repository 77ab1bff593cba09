"""What happened hours earlier or later does not explain a failure, nor does a name that was used again. On built traces."""

from signal import SIGKILL, SIGSEGV

import pytest

WRITE = "IBV_WR_RDMA_WRITE"
HOUR_S = 3600


@pytest.fixture
def a(job):
    return job.process(cqe=4, port={"counters": {"link_downed": 0}})


@pytest.fixture
def b(job, a):
    return job.process(host="node1")


def rules(job):
    return [each["rule"] for each in job.problems()]


def work(job, qp, seconds):
    for _ in range(40):
        job.wait(seconds / 40)
        qp.deliver()


def reconnect(qp):
    qp.reset()
    qp.peer.reset()
    qp.connect(qp.peer)
    qp.peer.connect(qp)


def send_bad_rkey(qp):
    qp.send(WRITE, rkey=0xBAD)
    qp.complete_send("IBV_WC_REM_ACCESS_ERR")


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_qp_that_was_reconnected_hundreds_of_times_still_has_its_peer(job, a, b, is_killed):
    out, _ = job.connect(a, b)
    for _ in range(300):
        job.wait(1)
        reconnect(out)
        out.deliver()
    if is_killed:
        b.killed_by(SIGKILL)
        out.time_out()
    assert job.verdict() == [("error", "peer-gone", [b])] * is_killed


def test_an_early_failure_keeps_its_peer_when_the_peers_number_comes_again(job, a, b):
    out, _ = job.connect(a, b)
    send_bad_rkey(out)
    for _ in range(300):
        out.destroy()
        out.peer.destroy()
        job.wait(10)
        out, _ = job.connect(a, b)
    assert job.verdict() == [("error", "remote-buffer", [a])]


@pytest.mark.parametrize("later_s", [1, HOUR_S])
def test_the_peers_device_explains_a_timeout_only_if_it_failed_then(job, a, b, later_s):
    out, into = job.connect(a, b)
    out.deliver(3)
    into.receive()
    out.time_out()
    job.wait(later_s)
    b.call("ibv_get_async_event", b.context, event={"event_type": "IBV_EVENT_DEVICE_FATAL"})
    into.complete_receive("IBV_WC_WR_FLUSH_ERR")
    assert sorted(rules(job)) == ["device-failed"] + ["path-lost"] * (later_s == HOUR_S)


def test_nor_does_a_bad_request_that_the_peer_posts_an_hour_later(job, a, b):
    out, into = job.connect(a, b)
    out.deliver(3)
    out.time_out()
    job.wait(HOUR_S)
    into.send(length=9000)
    into.complete_send("IBV_WC_LOC_PROT_ERR")
    assert sorted(rules(job)) == ["local-buffer", "path-lost"]


@pytest.mark.parametrize("reconnects", [False, True])
@pytest.mark.parametrize("told_by", ["flush", "event"])
def test_one_bad_key_is_one_finding_though_both_ends_reconnect(job, a, b, reconnects, told_by):
    out, into = job.connect(a, b)
    into.receive()
    send_bad_rkey(out)
    if told_by == "flush":
        into.complete_receive("IBV_WC_WR_FLUSH_ERR")
    else:
        b.call("ibv_get_async_event", b.context, event={"event_type": "IBV_EVENT_QP_ACCESS_ERR", "qp": into.id})
    if reconnects:
        reconnect(out)
        work(job, out, 60)
    assert job.verdict() == [("warning" if reconnects else "error", "remote-buffer", [a])]


def test_a_probe_on_each_of_many_qps_does_not_crowd_out_the_fatal_call(job, a, b):
    for _ in range(300):
        out, _ = job.connect(a, b)
        a.call("ibv_query_ece", out.id, "EOPNOTSUPP", qp=out.id)
    work(job, out, HOUR_S)
    a.register(addr=0x900000, access="IBV_ACCESS_REMOTE_WRITE", error="EINVAL")
    job.wait(3)
    a.exit(1)
    assert job.verdict() == [("error", "mr-access-flags", [a])]


@pytest.mark.parametrize("works_s, rule", [(0.001, "null-dereference"), (3 * HOUR_S, "crash")])
@pytest.mark.parametrize("failed, address", [("device", 0x48), ("registration", 16)])
def test_a_failure_at_start_up_is_not_the_null_of_a_crash_hours_later(job, a, b, failed, address, works_s, rule):
    out, _ = job.connect(a, b)
    if failed == "device":
        a.call("ibv_open_device", error="EACCES", line=1)
    else:
        a.register(addr=0x900000, access="IBV_ACCESS_LOCAL_WRITE|IBV_ACCESS_ON_DEMAND", error="EOPNOTSUPP")
        a.register(addr=0x900000)
    work(job, out, works_s)
    a.killed_by(SIGSEGV, address)
    assert rules(job) == [rule]


@pytest.mark.parametrize("crashes", [False, True])
def test_a_setting_that_did_nothing_may_explain_an_exit_but_no_crash(job, a, crashes):
    a.make("srq", "ibv_create_srq", pd=a.pd, srq_init_attr={"attr": {"max_wr": 64, "srq_limit": 16}})
    a.killed_by(SIGSEGV, 0x7F1234560000) if crashes else a.exit(1)
    assert ("it ignores srq_limit" in job.text()) != crashes


def test_an_mr_of_an_hour_later_does_not_explain_a_bad_key(job, a, b):
    out, _ = job.connect(a, b)
    out.send(lkey=a.mr + 32)
    out.complete_send("IBV_WC_LOC_PROT_ERR")
    job.wait(HOUR_S)
    assert a.register(addr=0x90000) == a.mr + 32
    assert "is not the key of any" in job.text()


def test_a_crash_does_not_explain_what_failed_a_minute_before(job, a, b):
    out, _ = job.connect(a, b, rnr_retry=2)
    out.send()
    out.complete_send("IBV_WC_RNR_RETRY_EXC_ERR")
    a.exit(1)
    work(job, job.connect(job.process(host="node2"), b)[0], 60)
    b.killed_by(SIGSEGV, 0x7F1234560000)
    assert sorted(rules(job)) == ["crash", "no-receive-posted"]


@pytest.mark.parametrize("polled, rule", [(6, "port-down"), (4, "cq-overrun")])
def test_a_burst_that_all_came_does_not_explain_a_flush_hours_later(job, a, b, polled, rule):
    out, _ = job.connect(a, b)
    for _ in range(6):
        out.send(WRITE)
    out.complete_sends(["IBV_WC_SUCCESS"] * polled)
    job.wait(3 * HOUR_S)
    out.send(WRITE)
    out.complete_send("IBV_WC_WR_FLUSH_ERR")
    a.port(counters={"link_downed": 1})
    assert rules(job) == [rule]


@pytest.mark.parametrize("on_other_device", [False, True])
def test_a_registration_is_made_good_only_on_its_own_device(job, a, on_other_device):
    second = a.make("context", "ibv_open_device", object={"device": {"name": "rxe1", "dev_name": "uverbs1"}})
    pd = a.make("pd", "ibv_alloc_pd", context=second)
    a.register(addr=0x900000, error="ENOMEM")
    a.register(addr=0x900000, pd=pd if on_other_device else a.pd)
    a.exit(1)
    assert [each["severity"] for each in job.problems()] == ["error"] * on_other_device


def test_two_kinds_of_mismatch_at_one_line_are_two_findings(job, a, b):
    out, into = a.qp(), b.qp()
    out.connect(into)
    into.connect(out, path_mtu="IBV_MTU_512")
    out.send(WRITE, length=4096)
    out.complete_send("IBV_WC_RETRY_EXC_ERR")
    out, into = job.connect(a, job.process(host="node2"))
    out.deliver(3)
    job.wait(1)
    into.reset()
    into.connect(out)
    job.wait(1)
    out.time_out()
    assert rules(job) == ["peer-mismatch"] * 2
