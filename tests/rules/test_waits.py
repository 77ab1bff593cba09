"""When waiting for a message is a fault, and whose, on built traces."""

from signal import SIGABRT, SIGINT, SIGKILL, SIGTERM

import pytest

each_queue = pytest.mark.parametrize("srq", [False, True], ids=["own_receives", "srq"])


def stalled_ring(job, seconds, size=4, **options):
    """The rank in the middle stops calling, and the others poll. Returns it, and the others."""
    ranks = job.ranks(size)
    job.ring(ranks, **options)
    odd = ranks.pop(size // 2)
    [rank.spin() for rank in ranks]
    job.wait(seconds)
    return odd, ranks


def idle_server(job, **options):
    """It has answered a request, and polls for the next."""
    client, server = job.processes(2)
    request, reply = job.connect(client, server, **options)
    request.deliver()
    reply.deliver()
    reply.receive()
    server.spin()
    return client, server, request


@each_queue
@pytest.mark.parametrize("size", [2, 4, 16])
def test_the_rank_that_does_not_wait_is_the_culprit(job, size, srq):
    odd, waiters = stalled_ring(job, 31, size, srq=srq)
    [rank.killed_by(SIGTERM) for rank in [odd, *waiters]]
    assert job.verdict() == [("error", "peer-silent", [odd])]
    assert job.problems()[0]["likely"]


def test_a_shorter_standstill_is_a_note_unless_hang_after_is_lowered(job):
    odd, waiters = stalled_ring(job, 29)
    [rank.killed_by(SIGTERM) for rank in [odd, *waiters]]
    assert job.verdict() == []
    assert "note[waiting]: ranks 0-1, 3 had waited for a message for 29 s" in job.text()
    assert job.verdict("--hang-after", "20s") == [("error", "peer-silent", [odd])]


@pytest.mark.parametrize("pause_s, hangs", [(15, True), (25, False)])
def test_a_standstill_must_be_well_above_the_pauses_that_the_job_came_back_from(job, pause_s, hangs):
    ranks = job.ranks(3)
    senders = job.ring(ranks)
    job.wait(pause_s)
    [sender.deliver() for sender in senders]
    [rank.spin() for rank in ranks[:2]]
    job.wait(40)
    [rank.killed_by(SIGTERM) for rank in ranks]
    assert job.verdict() == [("error", "peer-silent", [ranks[2]])] * hangs


@each_queue
@pytest.mark.parametrize(
    "give_up", [lambda rank: rank.killed_by(SIGABRT), lambda rank: rank.exit(1)], ids=["abort", "exit"]
)
def test_a_watchdog_is_a_victim(job, give_up, srq):
    odd, waiters = stalled_ring(job, 3, srq=srq)
    give_up(waiters[0])
    job.wait(7)
    [rank.killed_by(SIGTERM) for rank in [odd, *waiters[1:]]]
    assert job.verdict() == [("error", "peer-silent", [odd])]


@each_queue
@pytest.mark.parametrize("state, word", [("T", "stopped"), ("S", "sleeping"), ("R", "computing")])
def test_a_hung_job_that_still_runs_is_a_warning_that_says_what_the_culprit_does(job, state, word, srq):
    odd, waiters = stalled_ring(job, 40, srq=srq)
    odd.still_runs(state)
    [rank.still_runs("R") for rank in waiters]
    assert job.verdict() == [("warning", "peer-silent", [odd])]
    assert f" is {word}" in job.problems()[0]["message"]
    assert job.text().count("still running when packed, spinning") == 3


def test_a_rank_that_was_stopped_while_it_polled_is_no_waiter(job):
    ranks = job.ranks(4)
    job.ring(ranks, srq=True)
    [rank.spin() for rank in ranks]
    job.wait(0.1)
    ranks[2].stop_spinning()
    job.wait(3)
    [rank.still_runs("T" if rank is ranks[2] else "R") for rank in ranks]
    assert job.verdict() == [("warning", "peer-silent", [ranks[2]])]


def test_a_cq_that_was_armed_once_does_not_make_a_sleeping_rank_a_waiter(job):
    """UCX arms its CQs as it starts, and then only polls."""
    ranks = job.ranks(4)
    [rank.arm() for rank in ranks]
    job.ring(ranks, srq=True)
    [rank.spin() for rank in ranks[1:]]
    job.wait(40)
    [rank.killed_by(SIGTERM) for rank in ranks]
    assert job.verdict() == [("error", "peer-silent", [ranks[0]])]


def test_a_rank_that_waits_while_the_others_work_is_no_hang(job):
    ranks = job.ranks(4)
    senders = job.ring(ranks)
    ranks[0].spin()
    for _ in range(10):
        job.wait(5)
        senders[1].deliver()
    [rank.killed_by(SIGTERM) for rank in ranks]
    assert job.verdict() == []


def test_a_deadlock_on_shared_receive_queues_names_no_culprit(job):
    ranks = job.ranks(4)
    job.ring(ranks, srq=True)
    for rank in ranks:
        unused = rank.qp(srq=True)
        unused.connect(unused)
        rank.spin()
    job.wait(40)
    [rank.killed_by(SIGTERM) for rank in ranks]
    assert job.verdict() == [("error", "hang", [])]


def test_in_a_ring_that_all_wait_in_the_one_that_passed_nothing_on_is_the_culprit(job):
    ranks = job.ranks(4)
    senders = job.ring(ranks)
    for sender, count in [(senders[3], 1), (senders[0], 2), (senders[1], 3)]:
        sender.deliver(count)
    [rank.spin() for rank in ranks]
    job.wait(40)
    [rank.killed_by(SIGTERM) for rank in ranks]
    assert job.verdict() == [("error", "peer-silent", [ranks[2]])]


@pytest.mark.parametrize("client_left", [False, True])
@pytest.mark.parametrize("end", [SIGTERM, SIGINT, None], ids=str)
def test_an_idle_server_is_no_fault(job, end, client_left):
    client, server, _ = idle_server(job)
    if client_left:
        client.exit(0)
    job.wait(3600)
    server.killed_by(end) if end else server.still_runs("R")
    assert job.verdict() == []


def test_an_idle_server_that_is_killed_is_a_hang_only_for_those_who_ask(job):
    client, server, _ = idle_server(job)
    job.wait(60)
    server.killed_by(SIGKILL)
    client.killed_by(SIGKILL)
    assert job.verdict() == []
    assert job.verdict("--hang-after", "1s") == [("error", "peer-silent", [client])]


def test_a_client_that_gets_no_reply_hangs(job):
    client, server, request = idle_server(job)
    server.stop_spinning()
    request.receive()
    request.deliver()
    client.spin()
    job.wait(60)
    [process.killed_by(SIGINT) for process in (client, server)]
    assert job.verdict() == [("error", "peer-silent", [server])]


def test_a_wait_for_a_dead_peer_cannot_end(job):
    client, server, _ = idle_server(job)
    client.killed_by(SIGKILL)
    job.wait(2)
    server.still_runs("R")
    assert job.verdict() == [("error", "peer-gone", [client])]


@pytest.mark.parametrize("writes_go_on", [True, False])
def test_one_sided_traffic_is_progress(job, writes_go_on):
    client, server, request = idle_server(job)
    for _ in range(10):
        job.wait(0.5)
        if writes_go_on:
            request.send("IBV_WR_RDMA_WRITE")
            request.complete_send()
    [process.still_runs("R") for process in (client, server)]
    assert job.verdict("--hang-after", "1s") == [("warning", "peer-silent", [client])] * (not writes_go_on)


@pytest.mark.parametrize("polls_again", [False, True])
def test_a_wake_up_that_was_lost_in_epoll(job, polls_again):
    a, b = job.processes(2)
    out, into = job.connect(a, b)
    into.receive()
    out.send()
    out.complete_send()
    b.arm()
    if polls_again:
        into.complete_receive()
    job.wait(4)
    b.exit(1)
    assert job.verdict() == [("error", "missed-poll", [b])] * (not polls_again)


@pytest.mark.parametrize("destroyed, signalled", [(True, True), (False, False)], ids=["destroyed", "unsignalled"])
def test_a_wait_for_a_completion_that_can_no_longer_come(job, destroyed, signalled):
    a, b = job.processes(2)
    out, _ = job.connect(a, b)
    out.send("IBV_WR_RDMA_WRITE", signalled=signalled)
    if destroyed:
        out.destroy()
    a.spin()
    job.wait(5)
    a.exit(1)
    assert job.verdict() == [("error", "hang", [a])]


def test_an_idle_poller_after_an_unsignalled_write_is_no_fault(job):
    a, b = job.processes(2)
    job.connect(a, b)[0].send("IBV_WR_RDMA_WRITE", signalled=False)
    a.spin()
    job.wait(60)
    a.still_runs("R")
    assert job.verdict() == []


@pytest.mark.parametrize("takes_the_cq", [False, True])
def test_only_the_queue_that_a_program_takes_over_is_hidden(job, rdmatrace, takes_the_cq):
    a, b = job.processes(2)
    out, _ = job.connect(a, b)
    a.call("mlx5dv_init_obj", **({"obj_type": 2, "cq": a.cq} if takes_the_cq else {"obj_type": 0x40}))
    out.send()
    a.spin()
    job.wait(5)
    a.killed_by(SIGKILL)
    assert job.verdict() == [("error", "no-receive-posted", [b])] * (not takes_the_cq)
    assert ("is not visible" in job.text()) == takes_the_cq


@pytest.mark.parametrize("skips", [True, False])
def test_the_rank_that_skipped_a_send_in_a_two_way_ring_is_the_likely_culprit(job, skips):
    ranks = job.ranks(4)
    links = job.ring(ranks) + job.ring(ranks[::-1])
    for link in links:
        if not (skips and link is links[2]):
            link.deliver()
    [rank.spin() for rank in ranks]
    job.wait(40)
    [rank.killed_by(SIGTERM) for rank in ranks]
    assert job.verdict() == [("error", "peer-silent", [ranks[2]]) if skips else ("error", "hang", [])]


@pytest.mark.parametrize("then", [{"requeues": 1}, {"step": 1, "job": "7.1"}, {}], ids=["attempt", "step", "same name"])
def test_an_earlier_launch_does_not_stand_in_for_a_missing_rank(job, then):
    job.launch = {"slurm_job": "7", "step": 0, "job": "7.0"}
    for sender in job.ring(job.ranks_on(0, 1, 2, 3)):
        sender.process.exit(0)
    job.wait(60)
    job.launch |= then
    ranks = job.ranks_on(0, 1, 2, world_size=4)
    job.ring(ranks, srq=True)
    [rank.spin() for rank in ranks[:2]]
    job.wait(100)
    [rank.killed_by(SIGTERM) for rank in ranks]
    (finding,) = job.problems()
    assert (finding["culprits"], finding["values"]) == ([], {"suspect_ranks": "3"})


@pytest.mark.parametrize("has_polled, expected", [(False, "peer-silent"), (True, "peer-gone")])
def test_a_long_start_up_is_no_wait_that_a_watchdog_sat_out(job, has_polled, expected):
    ranks = job.ranks_on(0, 1, 2, 3)
    senders = job.ring(ranks)
    ranks[0].has_polled_for(900 * has_polled)
    job.wait(900)
    [sender.deliver() for sender in senders]
    [rank.spin() for rank in ranks if rank is not ranks[2]]
    job.wait(600)
    ranks[0].has_polled_for(600)
    ranks[0].killed_by(SIGABRT)
    job.wait(2)
    [rank.killed_by(SIGTERM) for rank in ranks[1:]]
    assert job.verdict() == [("error", expected, [ranks[0 if has_polled else 2]])]


@pytest.mark.parametrize("polls_on_s", [10, 1800])
def test_the_watchdog_is_a_victim_though_another_host_polls_on(job, polls_on_s):
    ranks = job.ranks_on(0, 0, 1, 1)
    job.ring(ranks)
    [rank.spin() for rank in ranks if rank is not ranks[1]]
    job.wait(60)
    ranks[0].killed_by(SIGABRT)
    job.wait(1)
    ranks[1].killed_by(SIGTERM)
    job.wait(polls_on_s)
    [rank.killed_by(SIGTERM) for rank in ranks[2:]]
    assert job.verdict() == [("error", "peer-silent", [ranks[1]])]


@pytest.mark.parametrize("stopped", [2, 3])
def test_a_stopped_rank_is_the_culprit_though_it_has_no_qp(job, stopped):
    """NCCL's ring, with one card on each host: only the ends of a host's chain of ranks have QPs."""
    ranks = job.ranks_on(0, 0, 0, 0, 1, 1, 1, 1)
    for a, b in (3, 4), (7, 0):
        sender, receiver = job.connect(ranks[a], ranks[b])
        sender.deliver(40)
        receiver.receive()
        ranks[b].spin()
    job.wait(100)
    [rank.still_runs("T" if rank is ranks[stopped] else "R") for rank in ranks]
    assert job.verdict() == [("warning", "peer-silent", [ranks[stopped]])]


def test_the_root_of_a_gather_is_not_behind_with_its_sends(job):
    ranks = job.ranks(4)
    job.ring(ranks)
    job.ring(ranks[::-1])[2].deliver(500)
    [rank.spin() for rank in ranks]
    job.wait(40)
    [rank.killed_by(SIGTERM) for rank in ranks]
    assert job.verdict() == [("error", "hang", [])]
