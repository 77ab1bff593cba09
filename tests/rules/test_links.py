"""Slow links, lossy links and messages that never arrive, each beside what the ranks' own code can do."""

import signal

import pytest

from harness import exchange
from harness.exchange import HEALTHY_S

PACE = 18  # The kind of chunk.


def host_of(process):
    return process.trace._host


def ends(qp):
    return host_of(qp.process), host_of(qp.peer.process)


def through(host, seconds):
    return lambda qp: seconds if host in ends(qp) else HEALTHY_S


def blamed(job):
    """Each finding as its rule, the ranks that it blames, and its links: a host, or a path's two."""
    return [
        (
            finding["rule"],
            [culprit["rank"] for culprit in finding["culprits"]],
            [(link["from"]["host"], link["host"]) if link["from"] else link["host"] for link in finding["links"]],
        )
        for finding in job.problems()
    ]


@pytest.fixture
def ranks(job):
    return exchange.ranks_on_hosts(job, 8)


@pytest.fixture
def qps(job, ranks):
    return exchange.neighbours(job, ranks, 1, 3)


@pytest.mark.parametrize("waits", ["polling", "epoll", "thread"])
def test_a_slow_row_and_column_are_the_card(job, qps, waits):
    exchange.run(job, qps, link_s=through("node2", 0.02), waits=waits)
    (finding,) = job.problems()
    assert finding["links"] == [{"host": "node2", "device": "rxe0", "port": 1, "from": None}]
    assert finding["message"] == "the link of port 1 of rxe0 (interface eth0) on node2 is slow"
    assert (finding["culprits"], finding["likely"]) == ([], False)
    assert finding["values"]["took_ns"] == pytest.approx(20e6, rel=0.01)


def test_one_slow_cell_is_a_path(job, qps):
    exchange.run(job, qps, link_s=lambda qp: 0.02 if ends(qp) == ("node2", "node5") else HEALTHY_S)
    assert blamed(job) == [("slow-link", [], [("node2", "node5")])]


@pytest.mark.parametrize("hosts", [("node2", "node4"), ("node11", "node9")])
def test_the_sound_card_between_two_slow_ones_in_a_ring_is_not_blamed(job, hosts):
    ring = exchange.neighbours(job, exchange.ranks_on_hosts(job, 16), 1)
    exchange.run(job, ring, link_s=lambda qp: 0.02 if set(hosts) & set(ends(qp)) else HEALTHY_S)
    assert blamed(job) == [("slow-link", [], [host]) for host in hosts]


@pytest.mark.parametrize("later, states", [("node5", [("node5", True), ("node2", False)]), ("node2", [("node2", True)])])
def test_a_mended_link_is_slow_again_only_by_its_own_fault(job, ranks, qps, later, states):
    for host, steps in [(None, 200), ("node2", 200), (None, 400), (later, 100)]:
        exchange.run(job, qps, steps, lambda rank: 1, link_s=through(host, 0.5))
    for rank in ranks:
        rank.still_runs()
    assert [(each["links"][0]["host"], each["ongoing"]) for each in job.problems()] == states
    assert job.problems("--since", "600", "--until", "800") == []


@pytest.mark.parametrize("factor, verdicts", [(2.5, []), (3.5, [True]), (6, [False])])
def test_a_link_is_likely_slow_before_it_is_not(job, qps, factor, verdicts):
    exchange.run(job, qps, link_s=lambda qp: 0.002 * (factor if "node2" in ends(qp) else 1))
    assert [finding["likely"] for finding in job.problems()] == verdicts


def test_a_port_whose_rate_is_low_needs_less_proof(job, ranks, qps):
    for rank in ranks:
        rank.port(active_speed=32, active_width=16 if rank is ranks[2] else 2)
    exchange.run(job, qps, link_s=lambda qp: 0.004 if "node2" in ends(qp) else 0.002)
    assert blamed(job) == [("slow-link", [], ["node2"])]
    assert "it runs at 50 Gb/s on 2 lanes, and most ports at 100 Gb/s on 4 lanes" in job.text()


def test_a_link_that_became_slow_is_dated(job, qps):
    exchange.run(job, qps, steps=100)
    exchange.run(job, qps, steps=40, link_s=through("node2", 0.02))
    assert job.problems()[0]["time"] == pytest.approx(1.1, abs=0.15)


@pytest.mark.parametrize("later_steps, is_over", [(100, True), (10, False), (0, False)])
def test_a_slow_link_is_over_once_its_requests_are_quick_again(job, ranks, qps, later_steps, is_over):
    for steps, link_s in [(20, None), (40, through("node2", 0.02)), (later_steps, None)]:
        exchange.run(job, qps, steps, link_s=link_s)
    for rank in ranks:
        rank.still_runs()
    (finding,) = job.problems()
    assert (finding["ongoing"], finding["over_by"] is not None) == (not is_over, is_over)
    assert finding["last_time"] - finding["first_time"] == pytest.approx(1.2, abs=0.25)


def test_a_short_spell_is_no_slow_link(job, qps):
    for steps, link_s in [(100, None), (6, through("node2", 0.02)), (100, None)]:
        exchange.run(job, qps, steps, link_s=link_s)
    assert blamed(job) == []


@pytest.mark.parametrize("delay_s, verdict", [(0.01, [("slow-link", [], ["node2"])]), (0, [])])
def test_a_delay_shows_in_the_quickest_requests_where_busy_hosts_hold_up_most(job, qps, delay_s, verdict):
    """Two requests in three are polled 30 ms late, and those of node2 35 ms."""
    for step in range(60):
        extra_s = lambda qp: ("node2" in ends(qp)) * (delay_s + 0.005 * (step % 3 != 0))
        link_s = lambda qp: 0.001 + 0.03 * (step % 3 != 0) + extra_s(qp)
        exchange.run(job, qps, steps=1, link_s=link_s, spare_receives=int(step == 0))
    assert blamed(job) == verdict
    assert ("the quickest tenth 11 ms, against 1 ms" in job.text()) == bool(verdict)


def test_larger_requests_may_take_longer(job, qps):
    exchange.run(job, qps, link_s=through("node2", 0.02), length=lambda qp: 8192 if "node2" in ends(qp) else 64)
    assert blamed(job) == []


def test_a_delay_that_costs_nothing_is_no_finding(job, qps):
    exchange.run(job, qps, compute_s=lambda rank: 0.1, link_s=through("node2", 0.0005))
    assert blamed(job) == []


@pytest.mark.parametrize("others_s, verdict", [(0.029, []), (0.001, [("straggler", [2], [])])])
def test_a_rank_that_polls_late_has_no_slow_link(job, ranks, qps, others_s, verdict):
    """Its requests seem to take 30 ms, since it computes between its posts and its polls."""
    waits = lambda rank: "overlap" if rank is ranks[2] else "polling"
    exchange.run(job, qps, compute_s=lambda rank: 0.03 if rank is ranks[2] else others_s, waits=waits)
    exchange.note_time_without_cpu(job, ranks, [0] * len(ranks))
    assert blamed(job) == verdict


@pytest.mark.parametrize("skew_s", [0, 0.05])
@pytest.mark.parametrize("into_s, verdict", [(0.02, [("slow-link", [], ["node2"])]), (HEALTHY_S, [])])
def test_unsignalled_sends_are_timed_by_their_receives_whatever_the_clocks_say(job, skew_s, into_s, verdict):
    qps = exchange.neighbours(job, exchange.ranks_on_hosts(job, 6, skew_s=skew_s), 1)
    exchange.swap(job, qps, 60, link_s=lambda qp: into_s if ends(qp)[1] == "node2" else HEALTHY_S)
    assert blamed(job) == verdict


@pytest.mark.parametrize(
    "series", [f"{2**60} {2**32 - 1} " + f"{2**62 // 1000 - 1} 63 65535 " * 9, "9 0 -5 0 0", "20 0 " + "1 999 0 " * 20, "x"]
)
def test_stored_message_times_that_make_no_sense_give_no_finding(job, ranks, qps, series):
    exchange.swap(job, qps, 2)
    for rank in ranks:
        lines = [f"messages {qp.id} 1 {series} {series}\n" for qp in qps if qp.process is rank]
        rank.trace._records[PACE] = ["".join(lines).encode()]
    assert blamed(job) == []


def test_a_rank_that_takes_unsignalled_messages_late_has_no_slow_link(job):
    """It is too little late to be a straggler."""
    ranks = exchange.ranks_on_hosts(job, 6)
    exchange.swap(job, exchange.neighbours(job, ranks, 1), 60, late_s=lambda rank: 0.001 * (rank is ranks[2]))
    assert blamed(job) == []


def test_quick_acknowledgements_clear_a_link_whose_round_trips_are_slow(job):
    """All ranks wait for much of the time, as they would in another part of each step."""
    ranks = exchange.ranks_on_hosts(job, 6)
    late_s = lambda rank: 0.001 * (rank is ranks[2])
    exchange.swap(job, exchange.neighbours(job, ranks, 1), 150, late_s=late_s)
    for rank in ranks:
        rank.has_polled_for(0.5)
    assert blamed(job) == []


@pytest.mark.parametrize("spare_receives, verdict", [(0, []), (1, [("slow-link", [], ["node2"])])])
def test_a_slow_column_is_not_the_card_if_receives_ran_out(job, qps, spare_receives, verdict):
    slow_into = lambda qp: 0.02 if ends(qp)[1] == "node2" else HEALTHY_S
    exchange.run(job, qps, link_s=slow_into, spare_receives=spare_receives)
    assert blamed(job) == verdict


@pytest.mark.parametrize(
    "missed, elsewhere, senders, links",
    [(400, 3, [1, 3], ["node2"]), (400, 3, [1], [("node1", "node2")]), (400, 60, [1, 3], []), (400, 3, [], [])],
    ids=["from two cards", "from one", "much like the others", "another program's"],
)
@pytest.mark.parametrize("names", [("out_of_sequence", "packet_seq_err"), ("oos_drop_count", "to_retransmits")])
def test_lost_packets_show_in_the_counters_of_both_ends(job, ranks, qps, names, missed, elsewhere, senders, links):
    for rank in ranks:
        rank.port(counters={})
    exchange.run(job, qps, steps=8)
    for index, rank in enumerate(ranks):
        rank.port(counters={names[0]: missed if index == 2 else elsewhere, names[1]: 200 if index in senders else 2})
    assert blamed(job) == [("slow-link", [], links)] * bool(links)


@pytest.mark.parametrize("until_s, is_over", [(20, True), (58, False)])
def test_lost_packets_are_over_once_their_counter_has_stood_still(job, ranks, qps, until_s, is_over):
    exchange.run(job, qps, steps=30, compute_s=lambda rank: 2)
    for index, counter in [(2, "out_of_sequence"), (1, "packet_seq_err"), (3, "packet_seq_err")]:
        exchange.note_rise(ranks[index], counter, 400, 10, until_s)
    for rank in ranks:
        rank.still_runs()
    (finding,) = job.problems()
    assert (finding["ongoing"], finding["last_time"] - finding["first_time"]) == (not is_over, pytest.approx(until_s - 10))


def test_the_summary_shows_the_counters_that_stand_out_or_are_full(job, ranks, qps, rdmatrace):
    for rank in ranks:
        rank.port(counters={"symbol_error": 65535 if rank is ranks[4] else 65534})
    exchange.run(job, qps, steps=2)
    for rank in ranks:
        counters = {"symbol_error": 65535 if rank is ranks[4] else 65534, "cnpSent": 900, "ack_deferred": 9000}
        rank.port(counters=counters | {"ip4InDiscards": 70 if rank is ranks[2] else 3})
    rows = rdmatrace.text("summary", job.write()).partition("Port counters")[2].partition("Processes")[0].strip().splitlines()[1:]
    assert [" ".join(row.split()) for row in rows] == [
        "ip4InDiscards +70 rxe0 port 1 on node2 +3 on most others",
        "symbol_error +0 rxe0 port 1 on node4 stuck at its maximum",
    ]


def lose_messages(job, ranks, senders, length=64, seconds=3, polls=True, receives=True):
    """Their sends are unsignalled, as most of UCX's are, and the job is ended before any retry runs out."""
    for qp in senders:
        if receives:
            qp.peer.receive()
        qp.send(length=length, signalled=False)
    for rank in ranks if polls else []:
        rank.spin()
    job.wait(seconds)
    for rank in ranks:
        rank.killed_by(signal.SIGTERM)


def into(qps, *paths):
    return [qp for qp in qps if ends(qp) in paths]


@pytest.mark.parametrize(
    "paths, link", [([("node1", "node2")], ("node1", "node2")), ([("node1", "node2"), ("node5", "node2")], "node2")]
)
def test_a_message_that_never_arrives_is_the_paths_fault(job, ranks, qps, paths, link):
    exchange.run(job, qps, steps=2)
    lose_messages(job, ranks, into(qps, *paths))
    assert blamed(job) == [("path-lost", [], [link])]


@pytest.mark.parametrize("how", [{"seconds": 0.8}, {"polls": False}, {"receives": False}], ids=str)
def test_a_message_that_may_have_had_no_chance_is_not_lost(job, ranks, qps, how):
    exchange.run(job, qps, steps=2, spare_receives=0)
    lose_messages(job, ranks, into(qps, ("node1", "node2")), **how)
    assert [links for _, _, links in blamed(job) if links] == []


@pytest.mark.parametrize("arrived_after_s, links", [(0, [("node2", "node1")]), (2.9, [])])
def test_an_acknowledgement_is_lost_only_if_its_message_arrived_long_ago(job, ranks, qps, arrived_after_s, links):
    exchange.run(job, qps, steps=2)
    (qp,) = into(qps, ("node1", "node2"))
    qp.send()
    job.wait(arrived_after_s)
    qp.peer.complete_receive()
    lose_messages(job, ranks, [], seconds=3 - arrived_after_s)
    assert blamed(job) == ([("path-lost", [], links)] if links else [])


@pytest.mark.parametrize("timeout, is_stuck", [(17, False), (14, True)])
def test_a_job_that_is_ended_within_one_try_of_a_lost_packet_has_no_stuck_request(job, timeout, is_stuck):
    ranks = job.ranks(2)
    qp, _ = job.connect(*ranks, timeout=timeout)
    qp.deliver()
    qp.peer.receive()
    qp.send()
    for rank in ranks:
        rank.spin()
    job.wait(0.5)
    for rank in ranks:
        rank.killed_by(signal.SIGTERM)
    assert bool(job.problems()) == is_stuck


@pytest.mark.parametrize("earlier, rule", [(100, "path-mtu"), (2048, "path-lost")])
def test_a_first_large_message_that_never_arrives_points_to_the_mtu(job, ranks, qps, earlier, rule):
    exchange.run(job, qps, steps=2, length=lambda qp: earlier)
    lose_messages(job, ranks, into(qps, ("node1", "node2")), length=4096)
    assert blamed(job) == [(rule, [], [("node1", "node2")])]


@pytest.mark.parametrize("hosts", [8, pytest.param(125, marks=pytest.mark.full)])
@pytest.mark.parametrize("fault", ["card", "path", "rank", "none"])
def test_eight_ranks_on_each_host_tell_a_card_a_path_and_a_rank_apart(job, hosts, fault):
    ranks = exchange.ranks_on_hosts(job, hosts, per_host=8)
    slow_links = {"card": through("node5", 0.005), "path": lambda qp: 0.005 if {*ends(qp)} == {"node5", "node6"} else HEALTHY_S}
    compute_s = lambda rank: 0.014 if fault == "rank" and rank is ranks[43] else 0.01
    qps = exchange.neighbours(job, ranks, 8)
    exchange.run(job, qps, 60 if fault == "rank" else 12, compute_s, slow_links.get(fault))
    assert blamed(job) == {
        "card": [("slow-link", [], ["node5"])],
        "path": [("slow-link", [], [("node5", "node6")])],
        "rank": [("straggler", [43], [])],
        "none": [],
    }[fault]


def test_many_lost_paths_are_one_finding_that_lists_them_all(job, ranks, qps):
    paths = [(f"node{n}", f"node{n + 1}") for n in (0, 2, 4, 6)]
    exchange.run(job, qps, steps=2)
    lose_messages(job, ranks, into(qps, *paths))
    ((rule, culprits, links),) = blamed(job)
    assert (rule, culprits, sorted(links)) == ("path-lost", [], paths)
    assert "3 more" in job.problems()[0]["message"]


def test_so_are_many_slow_paths(job, qps):
    paths = [(f"node{n}", f"node{n + 1}") for n in (0, 2, 4, 6)]
    exchange.run(job, qps, link_s=lambda qp: 0.004 if ends(qp) in paths else HEALTHY_S)
    ((rule, culprits, links),) = blamed(job)
    assert (rule, culprits, sorted(links)) == ("slow-link", [], paths)
    assert "3 more" in job.problems()[0]["message"]


def test_a_restart_does_not_mend_a_slow_link(job):
    servers = [job.process(host=f"node{n}") for n in range(8)]
    exchange.run(job, exchange.neighbours(job, servers, 1, 3), link_s=through("node2", 0.004))
    servers[2].exit(0)
    job.wait(1)
    job.process(host="node2").still_runs()
    assert [(each["rule"], each["over_by"]) for each in job.problems()] == [("slow-link", None)]


def test_an_error_of_an_earlier_launch_does_not_hide_lost_packets(job):
    job.launch = {"slurm_job": "7", "step": 0}
    first = job.ranks_on(*range(6))
    job.ring(first)
    for rank in first:
        rank.killed_by(signal.SIGKILL if rank is first[0] else signal.SIGTERM)
    job.wait(5)
    job.launch["requeues"] = 1
    ranks = job.ranks_on(*range(6))
    exchange.run(job, exchange.neighbours(job, ranks, 1), steps=30, compute_s=lambda rank: 2)
    for index, counter in (2, "out_of_sequence"), (1, "packet_seq_err"), (3, "packet_seq_err"):
        exchange.note_rise(ranks[index], counter, 400, 10, 65)
    assert blamed(job) == [("peer-gone", [0], []), ("slow-link", [], ["node2"])]
