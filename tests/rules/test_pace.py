"""Stragglers, stalls and slow clients: findings about runs in which nothing fails."""

import signal

import pytest

from harness import exchange
from harness.service import Server
from harness.trace_writer import TRAFFIC


def test_the_rank_that_never_waits_is_the_straggler(job):
    ranks = job.ranks(4)
    job.run_steps(ranks, [0.01, 0.01, 0.05, 0.01])
    assert job.verdict() == [("warning", "straggler", [ranks[2]])]
    # The others polled for 40 ms more in each of 20 steps.
    assert job.problems()[0]["cause"] == "ranks 0-1, 3 waited for rank 2 for 84% of the run: 800 ms of 950 ms"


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


def ring_of(job, count):
    ranks = exchange.ranks_on_hosts(job, count)
    return ranks, exchange.neighbours(job, ranks, 1)


@pytest.mark.parametrize("waits", ["polling", "epoll", "thread", "overlap"])
@pytest.mark.parametrize("slower_by, is_slow", [(1.4, True), (1.2, False)])
def test_a_rank_that_is_40_percent_slower_is_found_however_the_others_wait(job, waits, slower_by, is_slow):
    ranks, qps = ring_of(job, 4)
    exchange.run(job, qps, 80, lambda rank: 0.01 * (slower_by if rank is ranks[2] else 1), waits=waits)
    exchange.note_time_without_cpu(job, ranks, [0] * 4)
    assert job.verdict() == [("warning", "straggler", [ranks[2]])] * is_slow


@pytest.mark.parametrize("waits, step_s, is_slow", [("overlap", 0.01, False), ("overlap", 0.3, True), ("polling", 0.01, True)])
def test_few_polls_in_a_short_run_may_be_the_schedulers_doing_if_nobody_measured_that(job, waits, step_s, is_slow):
    ranks, qps = ring_of(job, 4)
    how = {rank: (step_s, "polling") for rank in ranks} | {ranks[2]: (2 * step_s, waits)}
    exchange.run(job, qps, 80, lambda rank: how[rank][0], waits=lambda rank: how[rank][1])
    assert job.verdict() == [("warning", "straggler", [ranks[2]])] * is_slow


@pytest.mark.parametrize("slower_by, likely", [(1.32, True), (1.5, False)])
def test_a_straggler_is_likely_before_it_is_none(job, slower_by, likely):
    ranks, qps = ring_of(job, 4)
    exchange.run(job, qps, 80, lambda rank: 0.01 * (slower_by if rank is ranks[2] else 1))
    assert [finding["likely"] for finding in job.problems()] == [likely]


@pytest.mark.parametrize("others, is_slow", [(0.02, True), (0.3, False)])
def test_a_rank_that_lacks_a_cpu_is_a_straggler_unless_all_do(job, others, is_slow):
    ranks, qps = ring_of(job, 4)
    exchange.run(job, qps, 80, lambda rank: 0.02 if rank is ranks[2] else 0.01)
    exchange.note_time_without_cpu(job, ranks, [others, others, others + 0.5, others])
    assert [finding["fix"].startswith("it lacked a CPU") for finding in job.problems()] == [True] * is_slow


@pytest.mark.parametrize("second_s, culprits", [(0.024, [2]), (0.036, [0, 2])])
def test_a_late_rank_is_not_named_beside_one_that_is_far_later(job, second_s, culprits):
    ranks, qps = ring_of(job, 6)
    exchange.run(job, qps, 80, lambda rank: {ranks[0]: second_s, ranks[2]: 0.05}.get(rank, 0.01))
    (finding,) = job.problems()
    assert sorted(culprit["rank"] for culprit in finding["culprits"]) == culprits


@pytest.mark.parametrize("unread_s, is_slow", [(0.01, True), (0.001, False)])
def test_a_rank_that_leaves_its_messages_unread_is_late_whatever_the_clocks_say(job, unread_s, is_slow):
    """It is frozen while it waits in epoll, so it posts no later than the others."""
    ranks = exchange.ranks_on_hosts(job, 4, skew_s=0.05)
    qps = exchange.neighbours(job, ranks, 1)
    for _ in range(30):
        exchange.swap(job, qps, 1, signal_every=1, waits="epoll")
        exchange.swap(job, qps, 2, unread_s=lambda rank: unread_s * (rank is ranks[2]), signal_every=1, waits="epoll")
    assert job.verdict() == [("warning", "straggler", [ranks[2]])] * is_slow
    assert ("messages had arrived and waited for it" in job.text()) == is_slow


@pytest.mark.parametrize(
    "blocked, set_up_s, is_slow",
    [([0] * 5 + [0.6] * 4, 0, True), ([0] * 3 + [1] * 3 + [0] * 3, 0, False), ([0.9] * 5 + [0] * 4, 10, False)],
    ids=["from the middle on", "in one long pause", "until all had started"],
)
def test_a_rank_that_drives_its_own_queues_is_late_by_the_time_that_it_is_blocked(job, blocked, set_up_s, is_slow):
    ranks = exchange.ranks_on_hosts(job, 4)
    job.wait(set_up_s)
    exchange.neighbours(job, ranks, 1)
    for rank in ranks:
        rank.hide_data_path()
        exchange.note_time_blocked(rank, blocked if rank is ranks[2] else [0] * 9, slice_s=2)
    job.wait(18 - set_up_s)
    assert job.verdict() == [("warning", "straggler", [ranks[2]])] * is_slow


def test_a_rank_that_posts_late_is_no_straggler_while_the_others_compute_too(job):
    ranks, qps = ring_of(job, 4)
    exchange.run(job, qps, 80, waits=lambda rank: "polling" if rank is ranks[2] else "overlap")
    assert job.verdict() == []


@pytest.mark.parametrize("steps, is_slow", [(60, True), (6, False)])
def test_a_rank_that_became_slow_after_an_hour_is_dated(job, steps, is_slow):
    ranks, qps = ring_of(job, 4)
    exchange.run(job, qps, 1800, lambda rank: 2, waits="epoll")
    exchange.run(job, qps, steps, lambda rank: 3 if rank is ranks[2] else 2, waits="epoll")
    for rank in ranks:
        rank.still_runs()
    assert job.verdict() == [("warning", "straggler", [ranks[2]])] * is_slow
    assert not is_slow or job.problems()[0]["values"]["since_ns"] == pytest.approx(3600e9, abs=60e9)


@pytest.mark.parametrize("then, is_over", [([(1, 200)], True), ([(1, 8)], False), ([(1, 400), (2, 40)], False)], ids=str)
def test_a_straggler_is_over_once_it_keeps_pace_again(job, then, is_over):
    ranks, qps = ring_of(job, 4)
    for factor, steps in [(1, 20), (3, 100), *then]:
        exchange.run(job, qps, steps, lambda rank: 0.01 * (factor if rank is ranks[2] else 1), waits="epoll")
    for rank in ranks:
        rank.still_runs()
    (finding,) = job.problems()
    assert (finding["ongoing"], finding["over_by"] is not None) == (not is_over, is_over)
    assert finding["last_time"] - finding["first_time"] == pytest.approx(3, abs=0.6)


def spells_of(job, step_s, *spells):
    """Each spell is the rank that is three times slower, or None, and a number of steps."""
    ranks, qps = ring_of(job, 4)
    for slow, steps in spells:
        exchange.run(job, qps, steps, lambda rank: step_s * (3 if ranks.index(rank) == slow else 1), waits="epoll")
    for rank in ranks:
        rank.still_runs()
    return lambda *window: [([each["rank"] for each in one["culprits"]], one["ongoing"]) for one in job.problems(*window)]


def test_a_rank_that_is_slow_now_is_found_though_one_step_is_longer_than_the_last_windows(job):
    assert spells_of(job, 10, (None, 2500), (2, 30))() == [([2], True)]


def test_ranks_that_were_slow_at_different_times_each_have_their_own_spell(job):
    stragglers = spells_of(job, 1, (None, 300), (1, 300), (None, 1000), (3, 100))
    assert stragglers() == [([3], True), ([1], False)]
    assert stragglers("--since", "1400", "--until", "2000") == []
    assert stragglers("--last", "10s") == [([3], True)]
    assert stragglers("--since", "400", "--until", "410") == [([1], True)]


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


def test_a_server_that_idles_between_its_clients_has_no_stall(job):
    server = Server(job)
    for port in (40000, 40001):
        server.accept("198.51.100.7", port, requests=40).is_left()
        job.wait(18)
    assert stalls(job) == []


def test_a_long_stall_names_the_rank_that_did_not_wait(job):
    ranks = job.ranks(4)
    job.run_steps(ranks, lambda step: [0.01, 40 if step == 15 else 0.01, 0.01, 0.01])
    assert job.verdict() == [("warning", "stall", [ranks[1]])]


def test_a_checkpoint_just_before_a_job_is_requeued_is_no_hang(job):
    ranks = job.ranks(4)
    job.run_steps(ranks, lambda step: [45 if step == 19 else 0.01, 0.01, 0.01, 0.01])
    job.wait(0.5)
    for rank in ranks:
        rank.killed_by(signal.SIGTERM)
    assert job.verdict() == [("warning", "stall", [ranks[0]])]


def test_a_job_that_goes_on_only_as_it_is_ended_is_not_called_well(job, rdmatrace):
    """A rank was stopped, and the launcher's SIGCONT let it go on. Nobody was seen to wait."""
    ranks = job.ranks(4)
    senders = job.ring(ranks)
    job.wait(1800)
    for sender in senders:
        sender.deliver()
    for rank in ranks:
        rank.killed_by(signal.SIGTERM)
    diagnosis = rdmatrace.diagnose(job.write())
    assert (diagnosis["verdict"], diagnosis["findings"][0]["rule"]) == ("unknown", "stood-still")


def work_between_checkpoints(job, ranks, spells):
    """Rank 0 takes 45 s over each checkpoint. Returns when the last spell of work began."""
    qps = exchange.neighbours(job, ranks, 1)
    times = []
    for spell in range(spells):
        for rank in ranks[1:] if spell else []:
            rank.has_polled_for(45)
        job.wait(45 * bool(spell))
        began = job.now
        exchange.run(job, qps, steps=40, compute_s=lambda rank: 0.5)
        times.append((began, job.now - began))
    for process, queue, count in [(qp.process, qp.id, 40) for qp in qps] + [(rank, "qp", 80) for rank in ranks]:
        process.trace.has_history(queue, [(*each, [count, count * 8192, count, count]) for each in times])
    for rank in ranks:
        rank.keep_history_of_polls()
    return began


@pytest.mark.parametrize("spells, rules", [(2, ["stall"]), (4, [])])
def test_checkpoints_stay_a_habit_when_the_earlier_ones_are_overwritten(job, spells, rules):
    ranks = job.ranks_on(0, 1, 2, 3)
    kept_from = work_between_checkpoints(job, ranks, spells) - 60 * 10**9
    for rank in ranks:
        rank.trace.lose("traffic_chunks", TRAFFIC, lambda time, *_: time < kept_from)
    assert [each["rule"] for each in job.problems()] == rules


@pytest.mark.parametrize("spells, rules", [(1, ["peer-silent"]), (4, [])])
def test_the_next_checkpoint_is_no_hang_when_all_earlier_ones_are_overwritten(job, spells, rules):
    ranks = job.ranks_on(0, 1, 2, 3)
    kept_from = work_between_checkpoints(job, ranks, spells) + 10 * 10**9
    for rank in ranks:
        rank.trace.lose("traffic_chunks", TRAFFIC, lambda time, *_: time < kept_from)
    for rank in ranks[1:]:
        rank.spin()
    job.wait(40)
    for rank in ranks:
        rank.still_runs("R")
    assert [each["rule"] for each in job.problems()] == rules


def test_a_stall_names_that_rank_however_long_it_waited_at_other_times(job):
    ranks = job.ranks(4)
    turns = [[0.5 if rank == step % 4 else 0.01 for rank in range(4)] for step in range(80)]
    job.run_steps(ranks, lambda step: [0.01, 40, 0.01, 0.01] if step == 60 else turns[step], steps=80)
    for rank in ranks:
        rank.keep_history_of_polls()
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


def test_the_slow_clients_of_two_servers_are_two_findings(job):
    slow = []
    for server, *clients in job.processes(5), job.processes(5):
        senders = [job.connect(client, server)[0] for client in clients]
        slow.append(clients[0])
        for step in range(400):
            job.wait(0.001)
            for sender in senders[step % 10 != 0 :]:
                sender.deliver()
    assert job.verdict() == [("warning", "slow-peer", [client]) for client in slow]


@pytest.mark.parametrize("seconds, rules", [(2, []), (30, ["slow-peer"])])
def test_a_client_of_a_service_is_slow_only_if_it_stays_for_long(job, seconds, rules):
    server = Server(job)
    connections = [server.accept(f"198.51.100.{n}", requests=0) for n in range(1, 6)]
    for step in range(400):
        job.wait(seconds / 400)
        for connection in connections if step % 20 == 19 else connections[1:]:
            connection.serve(1)
    assert [finding["rule"] for finding in job.problems()] == rules
