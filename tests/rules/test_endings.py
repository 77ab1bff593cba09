"""Which rank ended first, on built traces."""

from signal import SIGABRT, SIGKILL, SIGSEGV, SIGSYS, SIGTERM

import pytest

ENDINGS = {
    "killed": lambda rank: rank.killed_by(SIGKILL),
    "exits": lambda rank: rank.exit(3),
    "vanishes": lambda rank: rank.vanish(),
}
MPI = {"library": "/usr/lib/libopen-pal.so.40"}


def stop(*ranks):
    for rank in ranks:
        rank.killed_by(SIGTERM)


def others(ranks, odd):
    return [rank for rank in ranks if rank is not odd]


@pytest.mark.parametrize("size", [2, 4, 16])
@pytest.mark.parametrize("end", ENDINGS.values(), ids=ENDINGS)
@pytest.mark.parametrize("visible", [True, False], ids=["visible", "hidden"])
def test_the_rank_that_ended_first_is_the_culprit(job, size, end, visible):
    ranks = job.ranks(size)
    odd = ranks[size // 2]
    job.ring(ranks) if visible else [rank.hide_data_path() for rank in ranks]
    end(odd)
    job.wait(0.01)
    stop(*others(ranks, odd))
    assert job.verdict() == [("error", "peer-gone", [odd])]
    assert job.problems()[0]["message"].startswith(f"rank {size // 2} ")


def test_a_job_that_is_stopped_as_a_whole_is_quiet(job):
    ranks = job.ranks(4)
    job.ring(ranks)
    [rank.spin() for rank in ranks]
    job.wait(5)
    stop(ranks[0])
    ranks[1].exit(143)
    ranks[2].exit(1)  # Its own handler of SIGTERM.
    job.wait(30)
    ranks[3].stop_spinning()
    ranks[3].killed_by(SIGKILL)
    assert job.verdict("--hang-after", "1m") == []


@pytest.mark.parametrize("end", ENDINGS.values(), ids=ENDINGS)
def test_ranks_that_all_end_alike_have_no_culprit_and_are_not_called_clean(job, end):
    ranks = job.ranks(4)
    job.ring(ranks)
    [end(rank) for rank in ranks]
    assert job.verdict() == []
    assert "each of ranks 0-3" in job.text() and "No error" not in job.text()


def give_up_in_turn_and_leave_rank_0_waiting(job, ranks, order):
    for number in order:
        ranks[number].exit(1)
        job.wait(0.002)
    ranks[0].spin()
    job.wait(2)
    stop(ranks[0])


@pytest.mark.parametrize("order", [(2, 1, 3), (2, 3, 1), (3, 2, 1)])
def test_a_rank_that_gave_up_with_the_faulty_one_is_no_second_culprit(job, order):
    ranks = job.ranks(4)
    sender = job.ring(ranks)[2]
    sender.send("IBV_WR_RDMA_WRITE")
    sender.complete_send("IBV_WC_LOC_PROT_ERR")
    give_up_in_turn_and_leave_rank_0_waiting(job, ranks, order)
    assert job.verdict() == [("error", "unexplained", [ranks[2]])]


def test_a_rank_that_gave_up_before_the_fault_of_another_is_a_culprit_too(job):
    ranks = job.ranks(4)
    sender = job.ring(ranks)[1]
    ranks[3].exit(1)
    job.wait(0.01)
    sender.send("IBV_WR_RDMA_WRITE")
    sender.complete_send("IBV_WC_LOC_PROT_ERR")
    ranks[1].exit(1)
    stop(ranks[0], ranks[2])
    assert job.verdict() == [("error", "peer-gone", [ranks[3]]), ("error", "unexplained", [ranks[1]])]


@pytest.mark.parametrize("order, is_blamed", [((2, 1, 3), False), ((3, 2, 1), True)])
def test_of_ranks_that_gave_up_together_only_the_first_can_be_a_culprit(job, order, is_blamed):
    ranks = job.ranks(4)
    job.ring(ranks)
    give_up_in_turn_and_leave_rank_0_waiting(job, ranks, order)
    assert job.verdict() == [("error", "peer-gone", [ranks[3]] * is_blamed)]
    assert "rank 3" in job.problems()[0]["message"]


def test_a_victims_abort_is_a_consequence(job):
    ranks = job.ranks(4)
    [rank.hide_data_path() for rank in ranks]
    ranks[2].killed_by(SIGKILL)
    job.wait(0.2)
    ranks[3].killed_by(SIGABRT)
    job.wait(1)
    stop(*ranks[:2])
    assert job.verdict() == [("error", "peer-gone", [ranks[2]])]


def test_a_crash_explains_the_end_of_its_rank(job):
    ranks = job.ranks(4)
    job.ring(ranks)
    ranks[2].killed_by(SIGSEGV)
    stop(*others(ranks, ranks[2]))
    assert job.verdict() == [("error", "crash", [ranks[2]])]


def test_a_rank_that_ends_first_because_of_its_neighbour_is_no_culprit(job):
    ranks = job.ranks(4)
    sender = job.ring(ranks)[1]
    ranks[2].deregister(ranks[2].mr)
    sender.send("IBV_WR_RDMA_WRITE")
    sender.complete_send("IBV_WC_REM_ACCESS_ERR")
    ranks[1].exit(1)
    stop(*others(ranks, ranks[1]))
    assert job.verdict() == [("error", "remote-buffer", [ranks[2]])]
    assert job.problems()[0]["message"].startswith("rank 2 ")


def test_all_ranks_of_a_node_that_were_killed_together_are_culprits(job):
    ranks = [job.process(rank=rank, world_size=6, host=f"node{rank // 2}") for rank in range(6)]
    job.ring(ranks)
    [rank.killed_by(SIGKILL) for rank in ranks[2:4]]
    job.wait(1)
    stop(*ranks[:2], *ranks[4:])
    assert job.verdict() == [("error", "peer-gone", ranks[2:4])]


@pytest.mark.parametrize("error_s", [-90, -3, 3, 90])
def test_a_wrong_clock_does_not_change_who_ended_first(job, error_s):
    ranks = [job.process(rank=n, world_size=4, host=f"node{n}", clock_error_s=error_s * (n == 2)) for n in range(4)]
    job.ring(ranks)
    ranks[2].exit(1)
    job.wait(0.8)
    ranks[0].exit(1)
    job.wait(1)
    stop(ranks[1], ranks[3])
    assert job.verdict() == [("error", "peer-gone", [ranks[2]])]


@pytest.mark.parametrize("silent_s, is_blamed", [(1.1, True), (0.3, True), (0.05, False)])
def test_under_mpirun_a_missing_record_counts_only_if_the_others_outlived_it(job, silent_s, is_blamed):
    ranks = job.ranks(4, **MPI)
    job.ring(ranks, srq=True)
    [rank.spin() for rank in ranks]
    ranks[2].vanish()
    job.wait(silent_s)
    stop(*others(ranks, ranks[2]))
    assert job.verdict() == [("error", "peer-gone", [ranks[2]])] * is_blamed


def test_a_sleeping_rank_that_missed_mpiruns_sigterm_has_not_died(job):
    ranks = job.ranks(4, **MPI)
    job.ring(ranks, srq=True)
    [rank.spin() for rank in others(ranks, ranks[2])]
    job.wait(40)
    stop(*others(ranks, ranks[2]))
    ranks[2].vanish()
    assert job.verdict() == [("error", "peer-silent", [ranks[2]])]
    assert "died" not in job.text() and "OOM" not in job.text()


def test_two_runs_of_one_job_are_not_mixed(job):
    first = job.ranks(2)
    [rank.exit(1) for rank in first]
    job.wait(10)
    stop(*job.ranks(2))
    assert job.verdict() == []


@pytest.mark.parametrize(
    "end, words", [(lambda p: p.exit(3), "exited with 3"), (lambda p: p.killed_by(SIGSYS), "SIGSYS")]
)
def test_a_bad_ending_with_no_rdma_failure_is_the_verdict(job, end, words):
    end(job.process())
    assert [finding["rule"] for finding in job.findings()] == ["ended-badly"]
    verdict = job.text().splitlines()[-1]
    assert words in verdict and "no RDMA failure before it" in verdict


def test_a_server_that_was_shut_down_did_not_end_badly(job):
    job.process().killed_by(SIGTERM)
    assert job.text().splitlines()[-1] == "No error or warning in what was seen."


@pytest.mark.parametrize("clock_error_s", [-0.9, 0, 0.9])
def test_a_rank_that_gave_up_on_a_failed_peer_is_not_first_whatever_its_clock_says(job, clock_error_s):
    faulty = job.process(rank=0, world_size=3)
    victim = job.process(rank=1, world_size=3, host="node1", clock_error_s=clock_error_s)
    job.process(rank=2, world_size=3)
    ours, theirs = job.connect(faulty, victim)
    job.wait(2)
    for qp, status in ((ours, "IBV_WC_LOC_PROT_ERR"), (theirs, "IBV_WC_RETRY_EXC_ERR")):
        qp.send("IBV_WR_RDMA_WRITE")
        job.wait(0.6)
        qp.complete_send(status)
        qp.process.exit(1)
    assert job.verdict() == [("error", "unexplained", [faulty])]


@pytest.mark.parametrize("killed", [4, 5, 7])
def test_ranks_that_were_killed_before_the_launcher_stopped_the_rest_are_culprits_however_many(job, killed):
    ranks = job.ranks(8)
    job.ring(ranks)
    [rank.killed_by(SIGKILL) for rank in ranks[:killed]]
    job.wait(0.1)
    stop(*ranks[killed:])
    assert job.verdict() == [("error", "peer-gone", ranks[:killed])]
    assert job.problems()[0]["likely"] == (killed > 4)


@pytest.mark.parametrize(
    "lead_s, spread_s, is_blamed", [(0.51, 0, True), (0.49, 0, True), (0.49, 0.1, False), (0.1, 0, False)]
)
def test_a_short_lead_counts_if_the_others_ended_together(job, lead_s, spread_s, is_blamed):
    ranks = job.ranks(4)
    job.ring(ranks)
    ranks[2].exit(1)
    job.wait(lead_s - 2 * spread_s)
    for rank in others(ranks, ranks[2]):
        rank.exit(1)
        job.wait(spread_s)
    assert job.verdict() == [("error", "peer-gone", [ranks[2]])] * is_blamed


def test_a_seccomp_kill_says_that_the_recorder_may_be_the_cause(job):
    job.process().killed_by(SIGSYS)
    assert "seccomp" in job.findings()[0]["fix"]


@pytest.mark.parametrize("lives_on_s, rule", [(0.01, "peer-gone"), (2, "unexplained")])
def test_a_request_that_meets_a_peer_as_it_is_killed_follows_from_that(job, lives_on_s, rule):
    ranks = job.ranks(2)
    sender = job.ring(ranks)[0]
    sender.send()
    sender.complete_send("IBV_WC_REM_INV_REQ_ERR")
    ranks[0].killed_by(SIGABRT)
    job.wait(lives_on_s)
    ranks[1].killed_by(SIGKILL)
    assert job.verdict() == [("error", rule, [ranks[1]] * (rule == "peer-gone"))]


def test_a_process_that_would_have_recorded_a_crash_was_killed_and_did_not_use_the_null(job):
    process = job.process()
    process.register(access="IBV_ACCESS_REMOTE_WRITE", error="EINVAL")
    process.vanish()
    assert job.verdict() == [("error", "mr-access-flags", [process])]


@pytest.mark.parametrize("told_apart_s, is_blamed", [(0, False), (2, True)])
def test_ranks_that_handle_sigterm_ended_in_the_order_in_which_they_got_it(job, told_apart_s, is_blamed):
    """Each saves its state, and they take different times over that."""
    ranks = job.ranks_on(0, 0, 1, 1)
    job.ring(ranks)
    for rank in ranks:
        rank.trace.handled_signal(job.tick(), SIGTERM)
        job.wait(told_apart_s * (rank is ranks[0]))
    for rank in ranks:
        job.wait(0.7)
        rank.exit(1)
    assert job.verdict() == [("error", "peer-gone", [ranks[0]])] * is_blamed


@pytest.mark.parametrize("end", ["killed", "vanishes"])
def test_a_node_that_dies_with_requests_under_way_to_each_of_its_ranks_is_one_error(job, end):
    ranks = job.ranks_on(0, 0, 1, 1, 2, 2)
    qps = [job.connect(ranks[n], ranks[(n + 2) % 6])[0] for n in range(6)]
    [qp.deliver(5) for qp in qps]
    [ENDINGS[end](rank) for rank in ranks[2:4]]
    job.wait(0.01)
    [qp.send() for qp in qps[:2]]
    job.wait(0.6)
    [qp.complete_send("IBV_WC_RETRY_EXC_ERR") for qp in qps[:2]]
    [rank.exit(1) for rank in ranks[:2]]
    job.wait(1)
    stop(*ranks[4:])
    assert job.verdict() == [("error", "peer-gone", ranks[2:4])]


@pytest.mark.parametrize("later_s, is_path_lost", [(0.02, False), (3, True)])
def test_a_path_is_not_lost_if_the_peer_failed_within_the_error_of_the_clocks(job, later_s, is_path_lost):
    ranks = job.ranks_on(0, 1, 2, 3)
    senders = job.ring(ranks)
    senders[0].time_out()
    ranks[0].exit(1)
    job.wait(later_s)
    senders[1].send()
    senders[1].complete_send("IBV_WC_LOC_PROT_ERR")
    ranks[1].exit(1)
    job.wait(1)
    stop(*ranks[2:])
    assert [each["rule"] for each in job.problems()] == ["path-lost"] * is_path_lost + ["unexplained"]


def lose_link(qp, rule):
    qp.time_out()
    if rule == "port-down":
        qp.process.port(state="IBV_PORT_DOWN")


@pytest.mark.parametrize("rule", ["port-down", "path-lost"])
@pytest.mark.parametrize("works_on_s, is_own_end", [(0.3, False), (30, True)])
def test_a_rank_whose_other_qp_works_for_a_moment_still_ends_because_of_its_link(job, rule, works_on_s, is_own_end):
    ranks = job.ranks_on(0, 0, 1, 1)
    senders = job.ring(ranks)
    lose_link(senders[1], rule)
    job.wait(works_on_s)
    senders[0].deliver()
    ranks[1].exit(1)
    job.wait(1)
    stop(*others(ranks, ranks[1]))
    assert sorted(each["rule"] for each in job.problems()) == sorted([rule] + ["peer-gone"] * is_own_end)


@pytest.mark.parametrize("rule", ["port-down", "path-lost"])
@pytest.mark.parametrize("last_message_s, works_on", [(3, False), (300, True)])
def test_a_watchdogs_abort_follows_from_the_fault_since_which_the_job_stood_still(job, rule, last_message_s, works_on):
    ranks = job.ranks_on(*range(6))
    senders = job.ring(ranks)
    lose_link(senders[1], rule)
    job.wait(last_message_s)
    senders[2].deliver()
    job.wait(600)
    ranks[4].killed_by(SIGABRT)
    job.wait(1)
    stop(*others(ranks, ranks[4]))
    assert sorted(each["rule"] for each in job.problems()) == sorted([rule] + ["peer-gone"] * works_on)


def test_a_rank_that_works_on_after_a_link_fault_was_not_killed_by_it(job):
    ranks = job.ranks_on(0, 1, 2, 3)
    senders = job.ring(ranks)
    senders[1].time_out()
    job.wait(1)
    senders[0].deliver()
    ranks[1].killed_by(SIGKILL)
    job.wait(1)
    stop(*others(ranks, ranks[1]))
    assert ("error", "peer-gone", [ranks[1]]) in job.verdict()
