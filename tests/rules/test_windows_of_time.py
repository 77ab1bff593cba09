"""A window of time, or a peer, that takes in a fault must not change the verdict on it."""

import signal
import struct

import pytest

from harness.build import SOURCE

FIRST_REALTIME = 192  # In the header.
CABLES = SOURCE / "tests/clients/bad_cables"
KEPT = sorted(path for folder in ("tests/clients", "tests/format") for path in (SOURCE / folder).rglob("*.pack"))


def gist(findings):
    return [(each["severity"], each["rule"], each["links"]) for each in findings if each["severity"] != "note"]


@pytest.mark.parametrize("pack", KEPT, ids=lambda path: path.stem)
def test_a_window_around_the_whole_run_changes_nothing(rdmatrace, pack):
    whole, windowed = rdmatrace.diagnose(pack), rdmatrace.diagnose("--since", "2020-01-01", "--until", "2090-01-01", pack)
    assert (windowed["verdict"], gist(windowed["findings"])) == (whole["verdict"], gist(whole["findings"]))
    assert all(each["time"] >= 0 for each in whole["findings"])


@pytest.mark.parametrize("run", ["nccl-narrow", "mpi-narrow", "nccl-blackhole"])
def test_a_bad_cable_is_named_in_any_window_that_it_reaches_into(rdmatrace, run):
    pack = CABLES / f"{run}.pack"
    (fault,) = rdmatrace.findings("--min-severity", "warning", pack)
    began = fault["first_time"]
    assert gist(rdmatrace.findings("--until", f"@{began + 1}", pack)) == gist([fault])
    assert gist(rdmatrace.findings("--since", f"@{began + 0.5}", "--until", f"@{began + 1}", pack)) == gist([fault])
    assert gist(rdmatrace.findings("--until", f"@{began - 1}", pack)) == []


@pytest.mark.parametrize("run", ["nccl-narrow", "nccl-blackhole"])
def test_a_bad_cable_concerns_the_rank_that_uses_it_and_is_in_the_metrics(rdmatrace, run):
    pack = CABLES / f"{run}.pack"
    assert gist(rdmatrace.findings("--peer", "rank 2", pack)) == gist(rdmatrace.findings(pack))
    metrics = rdmatrace.text("export", "--format", "prometheus", "-o", "-", pack).splitlines()
    (link,) = [line for line in metrics if line.startswith("rdmatrace_bad_link_info")]
    assert 'device="rxe_2",port="1"' in link


def test_a_short_window_makes_no_straggler_of_chance(job):
    """Each rank in turn is slow for a second."""
    ranks = job.ranks(4)
    job.run_steps(ranks, lambda step: [0.05 if rank == step // 20 % 4 else 0.01 for rank in range(4)], steps=160)
    assert [job.problems(*window) for window in [(), ("--last", "0.9s"), ("--until", "0.9s")]] == [[], [], []]


def test_a_straggler_shows_in_a_short_window_and_under_its_own_name(job):
    ranks = job.ranks(4)
    job.run_steps(ranks, [0.01, 0.01, 0.05, 0.01], steps=100)
    for options in ("--last", "0.2s"), ("--peer", "rank 2"):
        assert [(each["rule"], each["culprits"][0]["rank"]) for each in job.problems(*options)] == [("straggler", 2)]


def test_a_stall_shows_in_any_window_that_it_reaches_into(job):
    """The others wait for rank 1 from 15 s to 115 s."""
    ranks = job.ranks(4)
    job.run_steps(ranks, lambda step: [0.5, 100 if step == 30 else 0.5, 0.5, 0.5], steps=60)

    def faults(since, until):
        found = job.problems("--since", str(since), "--until", str(until))
        return [(each["rule"], each["culprits"][0]["rank"]) for each in found]

    for window in (0, 130), (1, 50), (14, 50), (14.5, 16), (40, 41), (40, 45), (20, 110), (58, 130), (100, 125):
        assert faults(*window) == [("stall", 1)], window
    assert faults(1, 12) == faults(118, 130) == []


@pytest.mark.parametrize("step_s", [0, 3599.999, 3600])
def test_a_step_of_the_clock_is_told(standin, rdmatrace, step_s):
    (path,) = standin.trace("host_traffic", "writes", 1).trace_files
    data = bytearray(path.read_bytes())
    (first,) = struct.unpack_from("<q", data, FIRST_REALTIME)
    struct.pack_into("<q", data, FIRST_REALTIME, first - round(step_s * 10**9))
    path.write_bytes(data)
    assert ("was set forward by 60 min" in rdmatrace.text("diagnose", path)) == bool(step_s)


@pytest.mark.parametrize("since, rules", [("5", ["unacked-event"]), ("50", [])])
def test_a_hang_is_in_no_window_after_its_process_was_killed(job, since, rules):
    stuck, other = job.processes(2)
    stuck.trace.call_that_hangs(job.tick(), "ibv_destroy_cq", {"cq": stuck.cq, "unacked_cq_events": 1}, stuck.cq)
    job.wait(10)
    stuck.killed_by(signal.SIGKILL)
    job.wait(90)
    other.register()
    assert [each["rule"] for each in job.problems("--since", since)] == rules


@pytest.mark.parametrize("window, is_blamed", [((), True), (("--since", "50"), True), (("--until", "50"), False)])
def test_a_rank_that_is_stopped_now_is_in_no_earlier_window(job, window, is_blamed):
    ranks = job.ranks(4)
    for rank in ranks:
        rank.hide_data_path()
    job.wait(100)
    for rank in ranks:
        rank.still_runs("T" if rank is ranks[1] else "R")
    assert job.verdict(*window) == [("warning", "peer-silent", [ranks[1]])] * is_blamed
