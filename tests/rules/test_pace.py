"""Stragglers, stalls and slow clients: findings about runs in which nothing fails."""

import pytest


def test_the_rank_that_never_waits_is_the_straggler(job):
    ranks = job.ranks(4)
    job.run_steps(ranks, [0.01, 0.01, 0.05, 0.01])
    assert job.verdict() == [("warning", "straggler", [ranks[2]])]
    # 40 ms in each of the 19 steps that lie between its first post and its last.
    assert job.problems()[0]["cause"] == "ranks 0-1, 3 waited for rank 2 for 76% of the run: 760 ms of 1 s"


@pytest.mark.parametrize(
    "compute_s",
    [
        [0.05, 0.05, 0.06, 0.05],
        lambda step: [0.05 if rank == step % 4 else 0.01 for rank in range(4)],
        lambda step: [0.01, 0.01, 1.5 if step == 9 else 0.01, 0.01],
    ],
    ids=["a little slower", "each in turn", "once"],
)
def test_an_even_job_has_no_straggler(job, compute_s):
    job.run_steps(job.ranks(4), compute_s)
    assert job.verdict() == []


@pytest.mark.parametrize("compute_s, is_slow", [(0.02, True), (0.01, False)])
def test_a_slow_set_up_among_the_traffic_neither_hides_a_straggler_nor_makes_one(job, compute_s, is_slow):
    ranks = job.ranks(4)
    job.run_steps(ranks, [0.001] * 4, steps=1)
    for _ in range(5):
        job.wait(1)
        for rank in ranks:
            rank.register(took_s=0.999)
        job.run_steps(ranks, [0.001] * 4, steps=1)
    job.run_steps(ranks, [0.01, 0.01, compute_s, 0.01])
    assert job.verdict() == [("warning", "straggler", [ranks[2]])] * is_slow


def stalls(job):
    return [finding for finding in job.findings() if finding["rule"] == "stall"]


def test_a_stall_is_a_note_that_says_when(job):
    out, _ = job.connect(*job.processes(2))
    out.stream(90, seconds=9)
    job.wait(18)
    out.stream(30, seconds=3)
    (stall,) = stalls(job)
    assert stall["severity"] == "note" and stall["values"]["stalled_ns"] == pytest.approx(18e9, rel=0.01)
    assert "nothing moved from 9" in job.text()


def test_pauses_that_come_regularly_are_no_stall(job):
    out, _ = job.connect(*job.processes(2))
    for _ in range(3):
        out.stream(90, seconds=1)
        job.wait(18)
    assert stalls(job) == []


def test_a_long_stall_names_the_rank_that_did_not_wait(job):
    ranks = job.ranks(4)
    job.run_steps(ranks, lambda step: [0.01, 40 if step == 15 else 0.01, 0.01, 0.01])
    assert job.verdict() == [("warning", "stall", [ranks[1]])]


@pytest.mark.parametrize("slower_by, is_slow", [(10, True), (5, False)])
def test_one_slow_client_among_eight(job, slower_by, is_slow):
    server, *clients = job.processes(9)
    senders = [job.connect(client, server)[0] for client in clients]
    for step in range(400):
        job.wait(0.001)
        for sender in senders:
            if sender.process is not clients[5] or step % slower_by == 0:
                sender.deliver()
    assert job.verdict() == [("warning", "slow-peer", [clients[5]])] * is_slow
