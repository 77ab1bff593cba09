"""A program that a rank or its wrapper script runs inherits the rank's number, and is no rank. On built traces."""

from signal import SIGKILL, SIGTERM

import pytest


def helper_of(job, rank, host="node0"):
    return job.process(rank=rank, world_size=4, host=host)


@pytest.mark.parametrize("end", [lambda p: p.killed_by(SIGTERM), lambda p: p.exit(1)], ids=["SIGTERM", "exit 1"])
@pytest.mark.parametrize("has_a_qp", [False, True])
def test_a_helper_that_ends_is_no_failed_rank(job, end, has_a_qp):
    ranks = job.ranks(4)
    helper = helper_of(job, 1)
    if has_a_qp:
        helper.qp()
    end(helper)
    job.wait(5)
    job.ring(ranks)
    for rank in ranks:
        rank.still_runs("R")
    assert job.verdict() == [("error", "peer-gone", [helper])] * has_a_qp


def test_nor_does_it_hide_the_rank_that_was_killed(job):
    ranks = job.ranks(4)
    helper_of(job, 1).killed_by(SIGTERM)
    job.wait(5)
    job.ring(ranks)
    for rank in ranks[2], ranks[0], ranks[1], ranks[3]:
        rank.killed_by(SIGKILL if rank is ranks[2] else SIGTERM)
        job.wait(0.01)
    assert job.verdict() == [("error", "peer-gone", [ranks[2]])]


def test_one_whose_death_ends_the_job_is_no_helper(job):
    ranks = job.ranks(4)
    job.ring(ranks)
    trainer = helper_of(job, 1)
    trainer.killed_by(SIGKILL)
    job.wait(1)
    for rank in ranks:
        rank.killed_by(SIGTERM)
    assert job.verdict() == [("error", "peer-gone", [trainer])]


def test_helpers_do_not_hide_a_straggler(job):
    ranks = job.ranks(4)
    for number in range(4):
        helper_of(job, number).exit(0)
    job.run_steps(ranks, [0.1, 0.3, 0.1, 0.1], steps=40)
    assert job.verdict() == [("warning", "straggler", [ranks[1]])]


def test_a_probe_before_each_rank_does_not_split_the_launch(job, rdmatrace):
    """Each task runs `ibv_devinfo; python train.py`, and the hosts start a second apart."""
    ranks = []
    for number in range(4):
        helper_of(job, number, f"node{number}").exit(0)
        ranks.append(job.process(rank=number, world_size=4, host=f"node{number}"))
        job.wait(1)
    job.ring(ranks, srq=True)
    for rank in ranks[0], ranks[1], ranks[3]:
        rank.spin()
    job.wait(100)
    for rank in ranks:
        rank.killed_by(SIGTERM)
    assert job.verdict() == [("error", "peer-silent", [ranks[2]])]
    assert len(rdmatrace.diagnose(job.write())["coverage"]["launches"]) == 1


def test_a_program_that_one_rank_runs_afterwards_makes_no_rank_missing(job, rdmatrace):
    ranks = job.ranks(4)
    job.ring(ranks)
    for rank in ranks:
        rank.exit(0)
    helper_of(job, 0)
    assert rdmatrace.diagnose(job.write())["coverage"]["missing_ranks"] == []
