"""A loss of records never makes a bad run clean, and never makes a healthy run bad."""

import random
import signal
import struct

import pytest

from findings import problems
from harness.trace_writer import CONTROL, TRAFFIC
from harness.viewer import Viewer
from harness.views import bearing_on_verdict

SEEDS = range(12)
# Without these there is no queue that a request could be stuck on.
MAKES_A_QUEUE = {"ibv_create_qp", "ibv_create_cq"}


@pytest.fixture
def rdmatrace(home):
    return Viewer(home)


def crash(job, out):
    out.process.killed_by(signal.SIGSEGV)


def bad_exit(job, out):
    out.process.exit(1)


def failed_request(job, out):
    out.send(length=9000)
    out.complete_send("IBV_WC_LOC_PROT_ERR")


def killed_rank(job, out):
    out.process.killed_by(signal.SIGKILL)
    job.wait(1)
    out.peer.process.killed_by(signal.SIGTERM)


def stuck_send(job, out):
    out.send()
    out.process.spin()
    job.wait(5)
    for end in (out, out.peer):
        end.process.killed_by(signal.SIGTERM)


def deadlock(job, out):
    for end in (out, out.peer):
        end.receive()
        end.process.spin()
    job.wait(100)
    for end in (out, out.peer):
        end.process.killed_by(signal.SIGTERM)


def lose_at_random(job, processes, chance, spared=()):
    """Loses records of each process in one of the ways in which the recorder can. Returns how many went."""
    lost = 0
    for process in processes:
        until = chance.choice([job.now, chance.randrange(min(job.now, 200_000))])
        share = chance.choice([0.1, 0.5, 1])

        def some(time, name, _, until=until, share=share):
            return time <= until and name not in spared and chance.random() < share

        how = chance.choice(["unrecorded_calls", "object_records", "traffic_chunks"])
        if how != "traffic_chunks":
            lost += process.trace.lose(how, CONTROL, some)
        if how != "object_records":
            lost += process.trace.lose(how, TRAFFIC, some)
    return lost


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("fault", [crash, bad_exit, failed_request, killed_rank, stuck_send, deadlock])
def test_a_bad_run_stays_bad(job, fault, seed):
    ranks = job.ranks(2)
    out, _ = job.connect(*ranks)
    out.deliver(10)
    fault(job, out)
    assert bearing_on_verdict(job.findings())
    chance = random.Random(f"{fault.__name__} {seed}")
    while not lose_at_random(job, ranks, chance, spared=MAKES_A_QUEUE):
        pass
    assert bearing_on_verdict(job.findings())


def healthy_connections(job, a, b):
    for _ in range(5):
        out, into = job.connect(a, b)
        out.deliver(3)
        into.receive()
        into.modify(qp_state="IBV_QPS_ERR")
        into.complete_receive("IBV_WC_WR_FLUSH_ERR")
        out.destroy()
        into.destroy()
    out, _ = job.connect(a, b)
    out.deliver(3)
    a.spin()
    job.wait(5)


@pytest.mark.parametrize("seed", range(40))
def test_a_healthy_run_stays_healthy(job, seed):
    ranks = job.ranks(2)
    healthy_connections(job, *ranks)
    chance = random.Random(seed)
    while not lose_at_random(job, ranks, chance):
        pass
    assert job.problems() == []


def test_a_peer_whose_changes_were_overwritten_is_not_taken_for_one_that_never_connected(job):
    a, b = job.processes(2)
    out, into = job.connect(a, b)
    into.send("IBV_WR_RDMA_WRITE", signalled=False)
    connected = job.now
    out.send()
    out.complete_send("IBV_WC_RETRY_EXC_ERR")
    into.destroy()
    assert b.trace.lose("control_records", CONTROL, lambda time, name, _: time < connected and "modify" in name)
    assert "peer-not-ready" not in [rule for _, rule, _ in job.verdict()] and job.verdict()


@pytest.mark.parametrize("is_overwritten", [False, True])
def test_a_post_before_rts_is_still_found_after_an_earlier_loss(job, is_overwritten):
    a, b = job.processes(2)
    a.deregister(a.register())
    if is_overwritten:
        assert a.trace.lose("control_records", CONTROL, lambda time, name, _: name == "ibv_dereg_mr")
    out, into = a.qp(), b.qp()
    into.connect(out)
    into.receive()
    out.send()
    out.connect(into)
    out.complete_send()
    out.destroy()
    assert job.verdict() == [("warning", "lenient-provider", [a])]


@pytest.mark.parametrize("harm", ["cut_short", "stopped", "loss_of_unknown_time"])
def test_a_crash_is_known_from_the_header_alone(job, rdmatrace, harm):
    (a,) = job.processes(1)
    job.connect(a, a)[0].deliver(3)
    a.killed_by(signal.SIGSEGV)
    a.trace.loss["unrecorded_calls"] = harm == "loss_of_unknown_time"
    (path,) = job.write().iterdir()
    content = bytearray(path.read_bytes())
    content[12] |= 2 * (harm == "stopped")
    path.write_bytes(content[: struct.unpack_from("<I", content, 32)[0]] if harm == "cut_short" else content)
    assert [finding["rule"] for finding in problems(rdmatrace.findings(path))] == ["crash"]


def blind_spots(rdmatrace, traces):
    return " ".join(rdmatrace.diagnose(traces)["coverage"]["blind_spots"])


@pytest.mark.parametrize("ending, rule", [("crash", "crash"), ("exit", "ended-badly")])
def test_an_ending_after_more_threads_than_the_trace_has_room_for(standin, rdmatrace, ending, rule):
    traces = standin.trace("host_verdicts", "crowded", 1100, ending).traces
    assert "counted but not recorded" in blind_spots(rdmatrace, traces)
    assert [finding["rule"] for finding in bearing_on_verdict(rdmatrace.findings(traces))] == [rule]


def test_a_hang_after_more_threads_than_the_trace_has_room_for(standin, rdmatrace, tmp_path):
    with standin.tracing("host_verdicts", "crowded", 1100, "hang", traces=tmp_path):
        pass
    assert "counted but not recorded" in blind_spots(rdmatrace, tmp_path)
    assert [finding["rule"] for finding in problems(rdmatrace.findings(tmp_path))] in (["hang"], ["no-receive-posted"])


@pytest.mark.parametrize("scenario", ["reconnects", "resets"])
def test_a_healthy_server_whose_control_calls_are_overwritten(standin, rdmatrace, scenario):
    # What is lost of which QP depends on where the chunks happen to end.
    for count in range(2000, 5000, 250):
        result = standin.trace("host_verdicts", scenario, count, env={"RDMATRACE_SIZE": "1M"})
        assert result.status == 0 and "control calls from before" in blind_spots(rdmatrace, result.traces)
        assert problems(rdmatrace.findings(result.traces)) == [], count


@pytest.mark.parametrize("scenario", ["reconnects", "resets"])
def test_a_healthy_server_that_overwrites_them_while_they_are_read(standin, rdmatrace, tmp_path, scenario):
    with standin.tracing("host_verdicts", scenario, 10**9, traces=tmp_path, env={"RDMATRACE_SIZE": "1M"}) as host:
        for _ in range(30):
            assert problems(rdmatrace.findings(tmp_path)) == []
        assert host.poll() is None
