"""Blame by where the ranks are. One look also splits a healthy job into groups, so each case has a near miss."""

import json
import resource
import signal
import time

import pytest

MAIN = ("main", "solver.c", 120, "/bin/app")


def in_mpi(call, line=88):
    return [("sched_yield", "", 0, "/lib/libc.so.6"), (call, "", 0, "/lib/libmpi.so.40"), ("step", "solver.c", line, "/bin/app"), MAIN]


IN_ALLREDUCE = in_mpi("PMPI_Allreduce")
IN_A_FILE = [("open64", "", 0, "/lib/libc.so.6"), ("save", "solver.c", 31, "/bin/app"), MAIN]


def stuck_job(job, odd=IN_A_FILE, *, others=IN_ALLREDUCE, hosts=2, size=4, traced=None, seconds=40, **stillness):
    """Ranks that drive their own queues, have stood still, and still run. `stillness` is that of rank 2."""
    ranks = [job.process(rank=rank, world_size=size, host=f"node{rank * hosts // size}") for rank in traced or range(size)]
    for rank in ranks:
        rank.hide_data_path()
    job.wait(100)
    for number, rank in zip(traced or range(size), ranks):
        rank.has_stood_still(seconds, odd if number == 2 else others, **(stillness if number == 2 else {}))
        rank.still_runs(stillness.get("state", "R") if number == 2 else "R")
    return ranks


def level(job, rdmatrace):
    return json.loads(rdmatrace("diagnose", "--json", job.write()).stdout)["verdict"]


def test_the_rank_outside_the_library_is_named_with_its_line(job):
    ranks = stuck_job(job, state="S")
    assert job.verdict() == [("warning", "peer-silent", [ranks[2]])]
    (finding,) = job.problems()
    assert (finding["at"]["function"], finding["at"]["line"], finding["likely"]) == ("save", 31, True)
    assert "is blocked in open64" in finding["message"]
    assert [group["ranks"] for group in finding["stacks"]] == [[2], [0, 1, 3]]


def test_not_before_the_standstill_counts_as_a_hang(job):
    stuck_job(job, seconds=25)
    assert job.verdict() == []


def test_not_while_one_rank_has_queues_that_cannot_be_read(job, rdmatrace):
    stuck_job(job, is_watched=False)
    assert level(job, rdmatrace) == "unknown"


def test_ranks_of_one_host_may_be_talking_through_shared_memory(job, rdmatrace):
    stuck_job(job, hosts=1)
    assert level(job, rdmatrace) == "unknown"


def test_unless_one_of_them_has_not_run_at_all(job):
    ranks = stuck_job(job, hosts=1, state="S", has_slept=True)
    assert job.verdict() == [("warning", "peer-silent", [ranks[2]])]


def test_ranks_that_all_compute_wait_for_nobody(job):
    stuck_job(job, others=[("solve", "solver.c", 50, "/bin/app"), MAIN])
    assert job.verdict() == []


def test_the_rank_in_another_collective(job):
    ranks = stuck_job(job, in_mpi("PMPI_Bcast", 70))
    assert job.verdict() == [("warning", "peer-silent", [ranks[2]])]


@pytest.mark.parametrize(
    "odd, others", [(in_mpi("MPI_Allreduce", 70), IN_ALLREDUCE), (IN_ALLREDUCE, in_mpi("MPI_Recv"))], ids=["line", "recv"]
)
def test_another_line_or_a_majority_in_no_collective_proves_no_culprit(job, odd, others):
    stuck_job(job, odd, others=others)
    assert job.verdict() == [("warning", "hang", [])]
    assert [group["ranks"] for group in job.problems()[0]["stacks"]] == [[2], [0, 1, 3]]


def test_a_rank_that_was_stopped_is_remembered_after_the_job_was_ended(job):
    ranks = stuck_job(job, IN_ALLREDUCE, state="T")
    for rank in ranks:
        rank.killed_by(signal.SIGKILL if rank is ranks[2] else signal.SIGTERM)
    assert job.verdict() == [("error", "peer-silent", [ranks[2]])]
    assert "was stopped" in job.problems()[0]["message"]


def test_also_if_the_launchers_sigcont_let_the_traffic_go_on_for_a_moment(job):
    ranks = job.ranks(4)
    senders = job.ring(ranks)
    job.wait(10)
    ranks[2].has_stood_still(10, IN_ALLREDUCE, state="T")
    senders[2].deliver()
    for rank in ranks:
        rank.killed_by(signal.SIGTERM)
    assert job.verdict() == [("error", "peer-silent", [ranks[2]])]


def test_a_rank_that_stays_stopped_is_named_though_nobody_is_seen_to_wait(job):
    ranks = job.ranks(4)
    job.ring(ranks)
    job.wait(10)
    ranks[2].has_stood_still(10, IN_ALLREDUCE, state="T")
    for rank in ranks:
        rank.still_runs("T" if rank is ranks[2] else "S")
    assert job.verdict() == [("warning", "peer-silent", [ranks[2]])]


def test_a_job_that_was_suspended_as_a_whole_has_no_culprit(job):
    ranks = job.ranks(4)
    job.ring(ranks)
    job.wait(10)
    for rank in ranks:
        rank.has_stood_still(10, IN_ALLREDUCE, state="T")
        rank.killed_by(signal.SIGTERM)
    assert job.verdict() == []


def test_the_rank_with_the_fewest_sends_is_not_blamed_without_a_progress_thread(job):
    ranks = job.ranks(4)
    senders = job.ring(ranks, rounds=100, srq=True)
    for sender in senders[:2] + senders[3:]:
        sender.deliver()
    for rank in ranks:
        rank.spin()
    job.wait(40)
    for rank in ranks:
        rank.still_runs("R")
    assert job.verdict() == [("warning", "hang", [])]


def test_ranks_with_no_trace_are_the_suspects(job):
    stuck_job(job, traced=[0, 1])
    assert job.verdict() == [("warning", "hang", [])]
    assert job.problems()[0]["values"] == {"suspect_ranks": "2-3"}


@pytest.mark.parametrize("size", [100, pytest.param(10_000, marks=pytest.mark.full)])
def test_a_large_job_is_one_screen(job, rdmatrace, size):
    ranks = stuck_job(job, size=size, hosts=size // 50)
    for line, rank in enumerate(ranks[10:60]):
        rank.has_stood_still(40, in_mpi("MPI_Allreduce", line))
    traces = job.write()
    for command in ("diagnose", "stacks"):
        began = time.monotonic()
        lines = rdmatrace.text(command, traces).splitlines()
        assert time.monotonic() - began < 20
        assert len(lines) <= 24
        assert any("rank 2 " in line and "save (solver.c:31)" in line for line in lines)
    assert size == 100 or resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss < 1 << 20


def test_the_rank_in_another_call_comes_before_one_that_finished_long_ago(job):
    *ranks, finished = job.ranks_on(0, 0, 1, 1, 1)
    for rank in *ranks, finished:
        rank.hide_data_path()
    finished.exit(0)
    job.wait(7200)
    for rank in ranks:
        rank.has_stood_still(40, in_mpi("PMPI_Bcast") if rank is ranks[2] else IN_ALLREDUCE)
        rank.still_runs("R")
    assert job.verdict() == [("warning", "peer-silent", [ranks[2]])]
