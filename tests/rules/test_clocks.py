"""A host's clock is corrected only where it is off, and never because its program was late. On built traces."""

import random
from signal import SIGABRT, SIGKILL, SIGTERM

import pytest

from harness.service import wall_time


def send_and_leave_unpolled(qp):
    qp.peer.receive()
    qp.send()
    qp.complete_send()


@pytest.mark.parametrize("nodes", [(0, 0), (0, 1)])
def test_a_peer_that_was_killed_while_its_message_lay_unpolled_is_no_lost_path(job, nodes):
    a, b = job.ranks_on(*nodes)
    out, back = job.connect(a, b)
    out.deliver(20)
    back.deliver(20)
    out.receive()
    send_and_leave_unpolled(out)
    job.wait(2)
    a.killed_by(SIGKILL)
    job.wait(3)
    back.complete_receive()
    back.send()
    job.wait(0.6)
    back.complete_send("IBV_WC_RETRY_EXC_ERR")
    b.exit(1)
    assert job.verdict() == [("error", "peer-gone", [a])]


@pytest.mark.parametrize("seed", range(12))
def test_the_rank_that_ended_first_is_named_whatever_the_clocks_and_however_late_the_polls(job, seed):
    rng = random.Random(seed)
    errors_s = [0, rng.choice([0, 0, -40, 40])]
    ranks = [job.process(rank=n, world_size=4, host=f"node{n // 2}", clock_error_s=errors_s[n // 2]) for n in range(4)]
    qps = [job.connect(a, b)[seed % 2] for a in ranks[:2] for b in ranks[2:]]
    for qp in qps:
        qp.deliver(3)
        send_and_leave_unpolled(qp)
    job.wait(rng.choice([0, 5, 20]))
    for qp in qps:
        qp.peer.complete_receive()
    first, second = rng.sample([ranks[0], ranks[2]], 2)
    for rank in first, second:
        rank.exit(1)
        job.wait(1)
    for rank in ranks[1::2]:
        rank.killed_by(SIGTERM)
    assert job.verdict() == [("error", "peer-gone", [first])]


def test_a_node_that_started_late_has_no_wrong_clock(job):
    ranks = [job.process(rank=rank, world_size=4) for rank in (0, 1)]
    job.wait(40)
    ranks += [job.process(rank=rank, world_size=4, host="node1") for rank in (2, 3)]
    for rank in ranks:
        rank.hide_data_path()
    job.wait(600)
    for rank, number in zip(ranks[::2] + ranks[1::2], (SIGKILL, SIGABRT, SIGTERM, SIGTERM)):
        rank.killed_by(number)
        job.wait(1)
    assert job.verdict() == [("error", "peer-gone", [ranks[0]])]


def test_nor_has_one_that_a_job_was_requeued_onto(job):
    job.launch = {"slurm_job": "7", "step": 0}
    for rank in job.ranks_on(0, 1):
        rank.killed_by(SIGTERM)
    job.wait(3600)
    job.launch["requeues"] = 1
    ranks = job.ranks_on(2, 3)
    job.ring(ranks)
    killed_at = wall_time(job)
    ranks[0].killed_by(SIGKILL)
    job.wait(1)
    ranks[1].killed_by(SIGTERM)
    assert job.problems()[0]["first_time"] == pytest.approx(killed_at, abs=0.01)
