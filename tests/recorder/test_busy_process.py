"""Once its trace is full, a busy process reuses its recent chunks and skips the clock, and still loses no failure."""

import csv
import json
import os
import signal
import subprocess
import time
from decimal import Decimal

import pytest

from harness import process
from harness.build import VIEWER
from harness.viewer import completions, pick, posted_ids

# The least size at which chunks are reused, and one that is only overwritten.
REUSED = {"RDMATRACE_SIZE": "5M"}
SMALL = {"RDMATRACE_SIZE": "1M"}
ODD_ID = 7_000_001
MIB = 1 << 20
CHUNK = 32 << 10


def gist(call):
    """As `host_flood mixed` prints it."""
    wr_id = 0
    if call["call"] == "ibv_post_send":
        (wr_id,) = posted_ids([call])
    elif call["call"] in ("ibv_wr_rdma_read", "ibv_wr_rdma_write"):
        wr_id = call["args"]["wr_id"]
    elif completions([call]):
        wr_id = completions([call])[0]["wr_id"]
    return f"{call['call']} {wr_id}"


def traffic(rdmatrace, *args):
    return [call for call in rdmatrace.show("--class", "post,poll", *args) if call["call"] != "ibv_qp_to_qp_ex"]


@pytest.mark.parametrize("seed, rounds, env", [(1, 300, {}), (2, 300, {}), (3, 40_000, SMALL), (4, 40_000, SMALL)])
def test_show_and_the_counts_give_each_call_of_any_mix(standin, rdmatrace, tmp_path, seed, rounds, env):
    result = standin.trace("host_flood", "mixed", seed, rounds, env=env)
    total, *last = result.stdout.splitlines()
    calls = traffic(rdmatrace, result.traces)
    assert [gist(call) for call in calls[-len(last) :]] == last
    assert [call["time"] for call in calls] == sorted(call["time"] for call in calls)
    # A flood reuses the site of the ibv_wr_start before, which must not outlast a change of chunk.
    starts = {pick(call["site"], "function", "offset") for call in calls if call["call"] == "ibv_wr_start"}
    assert [function for function, _ in starts] == ["extended_round"]
    counts = rdmatrace.counts(result.traces)
    assert sum(counts[name] for name in {call["call"] for call in calls}) == int(total)
    assert any(call.get("untimed") for call in calls) == bool(env)
    assert rdmatrace.diagnose(result.traces)["verdict"] == "ok"

    rdmatrace.text("pack", "--redact", "-o", tmp_path / "redacted.zst", result.traces)
    redacted = traffic(rdmatrace, tmp_path / "redacted.zst")
    assert [pick(call, "call", "time") for call in redacted] == [pick(call, "call", "time") for call in calls]
    keys = {call["args"]["lkey"] for call in calls if call["call"] == "ibv_wr_set_sge"}
    assert keys and not keys & {call["args"]["lkey"] for call in redacted if call["call"] == "ibv_wr_set_sge"}


def test_every_call_is_kept_and_timed_without_a_cap(standin, rdmatrace):
    result = standin.trace("host_traffic", "writes", 60_000, env={"RDMATRACE_SIZE": "unlimited"})
    (qp,) = rdmatrace.summary(result.traces)["qps"]
    assert qp["opcodes"]["IBV_WR_RDMA_WRITE"]["latency_ns"]["count"] == 60_000


def test_a_time_that_was_not_measured_is_marked_and_gives_no_latency(standin, rdmatrace, tmp_path):
    result = standin.trace("host_traffic", "writes", 100_000, env=SMALL)
    calls = traffic(rdmatrace, result.traces)
    untimed = [call.get("untimed", False) for call in calls]
    assert sum(untimed) > len(calls) / 2
    assert "1" * 9 not in "".join(str(int(each)) for each in untimed)
    lines = rdmatrace.text("show", "--class", "post,poll", result.traces).splitlines()
    assert [line.split()[0].endswith("~") for line in lines if " ibv_po" in line] == untimed

    timed_posts = set(posted_ids(call for call in calls if not call.get("untimed")))
    timed = timed_posts & {wc["wr_id"] for wc in completions(call for call in calls if not call.get("untimed"))}
    (qp,) = rdmatrace.summary(result.traces)["qps"]
    assert qp["opcodes"]["IBV_WR_RDMA_WRITE"]["latency_ns"]["count"] == len(timed)
    rdmatrace.text("export", "--format", "csv", "-o", tmp_path / "csv", result.traces)
    with open(tmp_path / "csv/completions.csv") as table:
        assert {int(row["wr_id"]) for row in csv.DictReader(table) if row["latency_ns"]} == timed


def test_a_call_after_a_pause_is_not_dated_before_it(standin, rdmatrace):
    result = standin.trace("host_flood", "bursts", env=REUSED)
    posts = {posted_ids([call])[0]: call for call in rdmatrace.show("--call", "ibv_post_send", result.traces)}
    for line in result.stdout.splitlines():
        woke, wr_id = line.split()
        assert Decimal(str(posts[int(wr_id)]["wall_time"])) > Decimal(woke) - Decimal("0.005")


@pytest.mark.parametrize("more_writes", range(4))
@pytest.mark.parametrize("deed, call", [("poll", "ibv_poll_cq"), ("query", "ibv_query_port")])
def test_a_post_between_pauses_is_dated_before_what_another_thread_did_next(standin, rdmatrace, deed, call, more_writes):
    result = standin.trace("host_flood", "between_pauses", deed, more_writes, env=SMALL)
    calls = rdmatrace.show("--since", f"@{Decimal(result.stdout) - Decimal('0.005')}", result.traces)
    assert [each["call"] for each in calls[-4:]] == ["ibv_post_send", call, "ibv_post_send", "ibv_poll_cq"]


def test_a_failure_in_a_flood_is_timed(standin, rdmatrace):
    failed = rdmatrace.show("--failed", standin.trace("host_flood", "refusals", env=REUSED).traces)
    assert [call["call"] for call in failed] == ["ibv_post_send", "ibv_wr_complete"] * 4
    assert not any(call.get("untimed") for call in failed)
    assert {call["site"]["function"] for call in failed[1::2]} == {"refusals"}


@pytest.mark.parametrize("seed, signalled", [(1, "some"), (2, "all")])
def test_a_flood_that_seldom_asks_for_a_completion_is_counted_exactly(standin, rdmatrace, seed, signalled):
    result = standin.trace("host_flood", "seldom_signalled", seed, signalled, env=SMALL)
    requests, messages, size = map(int, result.stdout.split())
    assert any(call.get("untimed") for call in traffic(rdmatrace, result.traces))
    qp = rdmatrace.summary(result.traces)["qps"][-1]
    assert pick(qp, "sends", "bytes_sent") == (requests, size)
    (finding,) = [each for each in rdmatrace.findings(result.traces) if each["severity"] != "note"]
    assert finding["rule"] == "no-receive-posted"
    assert f"wr_id {ODD_ID} " in finding["message"]
    assert finding["cause"].endswith(f"this was message number {messages}")


def test_a_request_never_seems_to_come_before_the_making_of_its_region(standin, rdmatrace):
    result = standin.trace("host_flood", "fresh_regions", env=SMALL)
    known = set()
    for call in rdmatrace.show("--call", "ibv_reg_mr,ibv_post_send", result.traces):
        if call["call"] == "ibv_reg_mr":
            known.add(call["object"]["lkey"])
        elif call["call"] == "ibv_post_send":
            assert call["args"]["wr"][0]["sg_list"][0]["lkey"] in known
    assert len(known) == 9


def test_a_qp_that_two_threads_use_has_every_call_timed(standin, rdmatrace):
    calls = traffic(rdmatrace, standin.trace("host_flood", "shared_qp", env=SMALL).traces)
    assert len(calls) > 1000 and not any(call.get("untimed") for call in calls)


def test_a_child_of_a_flood_writes_only_its_own_trace(standin, rdmatrace):
    child, parent = sorted(standin.trace("host_flood", "forks", env=SMALL).trace_files, key=lambda path: path.stat().st_size)
    assert posted_ids(rdmatrace.show(child)) == [ODD_ID, ODD_ID + 1, ODD_ID + 2]
    assert pick(rdmatrace.counts(parent), "ibv_post_send", "ibv_poll_cq") == (100_000, 100_000)


@pytest.mark.parametrize("call", ["fork", "_Fork"])
def test_so_does_a_child_that_was_forked_inside_a_batch(standin, rdmatrace, call):
    result = standin.trace_unchanged("host_flood", "forks_in_batch", call, stdout="done\ndone\n")
    writes = [rdmatrace.show("--call", "ibv_wr_rdma_write", path) for path in result.trace_files]
    assert sorted([call["args"]["wr_id"] for call in calls] for calls in writes) == [[1], [ODD_ID]]
    assert rdmatrace.counts(result.traces)["ibv_wr_rdma_write"] == 2


@pytest.mark.parametrize("api", ["classic", "extended"])
@pytest.mark.parametrize("before, env", [(0, {}), (1_000_000, {}), (100_000, SMALL)], ids=["early", "late", "small"])
def test_a_request_that_never_completes_is_named_after_a_million_others(standin, rdmatrace, api, before, env):
    result = standin.trace("host_flood", "stuck", api, before, 1_000_000, 500, env=env)
    assert result.status == 128 + signal.SIGKILL
    finding = rdmatrace.findings("--hang-after", "0.1s", result.traces)[0]
    assert finding["severity"] != "note" and f"wr_id {ODD_ID}" in finding["message"]


def test_so_is_one_that_is_never_polled(standin, rdmatrace):
    (finding,) = rdmatrace.findings(standin.trace("host_flood", "stuck", "classic", 1_000_000, 1_000_000, 0).traces)
    assert finding["rule"] == "ended-badly" and f"wr_id {ODD_ID} on qp#2" in finding["evidence"]


@pytest.mark.parametrize("how", ["destroy", "drain"])
def test_a_stuck_send_is_reported_after_its_qp_and_its_record_are_gone(standin, rdmatrace, how):
    result = standin.trace("host_flood", "gives_up", how, env=SMALL)
    (finding,) = rdmatrace.findings("--min-severity", "error", result.traces)
    assert "on qp#2" in finding["message"] and "never completed" in finding["message"]


@pytest.mark.parametrize("writes", [3, 100_000])
def test_a_send_that_nobody_looked_for_while_its_qp_lived_is_not_stuck(standin, rdmatrace, writes):
    assert rdmatrace.diagnose(standin.trace("host_flood", "reaps_late", writes, env=SMALL).traces)["verdict"] == "ok"


@pytest.mark.parametrize("qp, env", [("new", REUSED), ("new", SMALL), ("reused", REUSED)])
def test_a_request_that_fails_late_keeps_its_post_after_its_qp_is_gone(standin, rdmatrace, qp, env):
    result = standin.trace("host_flood", "fails_late", qp, env=env)
    (finding,) = rdmatrace.findings("--min-severity", "error", result.traces)
    assert finding["at"]["function"] == "post" and "it is 128 bytes" in finding["cause"]


def test_a_busy_process_stores_to_few_chunks_and_its_rate_is_still_known(standin, rdmatrace, tmp_path):
    def sequences():
        """Of each chunk, and of the pieces of the header, which have the same size."""
        with open(path, "rb") as file:
            return [os.pread(file.fileno(), 8, at + 16) for at in range(0, 64 * MIB, CHUNK)]

    began = time.monotonic()
    with standin.tracing("host_flood", "endless", traces=tmp_path) as host:
        (path,) = tmp_path.glob("*.rdmatrace")
        start = time.monotonic()
        before = sequences()
        time.sleep(1.5)
        host.kill()
        host.wait()
        seconds, lifetime = time.monotonic() - start, time.monotonic() - began
    changed = sum(old != new for old, new in zip(before, sequences())) * CHUNK
    assert MIB < changed < 1.25 * MIB + (seconds / 1.25 + 1) * MIB / 8
    assert "latencies rest on samples" in rdmatrace.text("summary", path)
    (qp,) = rdmatrace.summary(path)["qps"]
    assert rdmatrace.counts(path)["ibv_post_send"] - qp["sends"] in (0, 1)  # It may have been killed between the two.
    assert 1.4 < qp["bytes_sent"] / qp["bytes_sent_per_second"] < lifetime + 0.2


def test_follow_prints_each_call_that_is_added_to_a_record(standin, tmp_path):
    argv = ["timeout", 30, VIEWER, "show", "--follow", "--json", "--call", "ibv_wr_*,ibv_*_poll", tmp_path]
    steps = ["wr_start", "wr_rdma_write", "wr_set_sge", "wr_complete", "start_poll", "end_poll"]
    with standin.tracing("host_flood", "step_by_step", traces=tmp_path) as host:
        with process.started(argv, stdout=subprocess.PIPE) as viewer:
            for step in steps:
                assert json.loads(viewer.stdout.readline())["call"] == f"ibv_{step}"
                host.stdin.write(b"\n")
                host.stdin.flush()
            assert not viewer.stdout.read()
