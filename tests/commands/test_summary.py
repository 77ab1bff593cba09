"""`rdmatrace summary`: its figures, and that they stay readable for a large job."""

import re

import pytest

from harness.viewer import pick
from harness.ring_job import RETRIES_EXCEEDED, record_ring

WRITE = "IBV_WR_RDMA_WRITE"


def section(text, title):
    """The lines beneath a title, with single spaces."""
    (body,) = re.findall(rf"^{title}.*\n((?:  .*\n)+)", text, re.MULTILINE)
    return [" ".join(line.split()) for line in body.splitlines()]


def outliers(summary, kind):
    return [[process["rank"] for process in each["processes"]] for each in summary["outliers"] if each["kind"] == kind]


def test_percentiles_match_the_delays_that_were_planted(standin, rdmatrace):
    # Of every eight, six take 1 ms, one 4 ms and one 20 ms. Being descheduled only ever adds to a time.
    delays = {"STANDIN_DELAY_US": "1000,1000,1000,1000,1000,1000,4000,20000"}
    for _ in range(5):
        (qp,) = rdmatrace.summary(standin.trace("host_traffic", "writes", 80, env=delays).traces)["qps"]
        latency = qp["opcodes"][WRITE]["latency_ns"]
        assert latency["count"] == 80
        assert latency["min"] >= 0.99e6 and latency["p50"] >= 0.99e6 and latency["p90"] >= 19.8e6
        if pick(latency, "p50", "p90") == pytest.approx((1e6, 20e6), rel=0.02):
            return
    pytest.fail(f"too slow five times over: {latency}")


def test_percentiles_are_within_one_per_cent_of_those_of_the_calls_themselves(standin, rdmatrace):
    traces = standin.trace("host_traffic", "writes", 2000, env={"STANDIN_DELAY_US": "3,10,40,41,200"}).traces
    calls = rdmatrace.show("--call", "ibv_post_send", "--call", "ibv_poll_cq", traces)
    times = sorted(round((poll["time"] - post["time"]) * 1e9) for post, poll in zip(calls[::2], calls[1::2]))
    latency = rdmatrace.summary(traces)["opcodes"][WRITE]["latency_ns"]
    assert pick(latency, "count", "min", "max") == (2000, times[0], times[-1])
    expected = (times[999], times[1799], times[1979], times[1997])
    assert pick(latency, "p50", "p90", "p99", "p999") == pytest.approx(expected, rel=0.008)


def test_sizes_and_depth_count_the_requests_that_are_not_signalled(standin, rdmatrace):
    (qp,) = rdmatrace.summary(standin.trace("host_traffic", "chain").traces)["qps"]
    assert pick(qp, "sends", "bytes_sent", "receives_completed", "bytes_received") == (
        3,
        29,
        1,
        12 + 12,
    )  # And a write.
    assert pick(qp, "deepest_send_queue", "deepest_receive_queue", "max_send_wr") == (3, 1, 16)
    sizes = {name: each["bytes"]["max"] for name, each in qp["opcodes"].items()}
    assert sizes == {WRITE: 12, "IBV_WR_RDMA_READ": 5, "IBV_WR_SEND": 12, "RECV": 12}
    assert [name for name, each in qp["opcodes"].items() if each["latency_ns"]] == ["IBV_WR_SEND", "RECV"]


def test_traffic_is_exact_after_the_trace_has_wrapped(standin, rdmatrace):
    traces = standin.trace("host_traffic", "writes", 100_000, env={"RDMATRACE_SIZE": "256K"}).traces
    (qp,) = rdmatrace.summary(traces)["qps"]
    assert pick(qp, "sends", "sends_completed", "bytes_sent", "exact") == (100_000, 100_000, 800_000, True)
    assert 0 < qp["opcodes"][WRITE]["latency_ns"]["count"] < 100_000
    assert qp["deepest_send_queue"] == 1


def test_a_window_is_counted_from_its_records_and_says_so(standin, rdmatrace):
    traces = standin.trace("host_traffic", "writes", 10, env={"STANDIN_DELAY_US": 2000}).traces
    polls = [call["time"] for call in rdmatrace.show("--call", "ibv_poll_cq", traces)]
    window = ("--since", f"{polls[2] - 0.001:.6f}", "--until", f"{polls[6] - 0.001:.6f}", traces)
    summary = rdmatrace.summary(*window)
    assert (summary["exact"], summary["calls"]["ibv_post_send"]["count"], summary["qps"][0]["sends"]) == (False, 4, 4)
    assert "ibv_create_qp" not in summary["calls"] and summary["leaked"] == []
    assert "in the window" in rdmatrace.text("summary", *window)


def test_leaks_say_where_they_were_made(standin, rdmatrace):
    traces = standin.trace("host_traffic", "chain").traces
    leaked = {each["kind"]: (each["call"], each["site"]["function"]) for each in rdmatrace.summary(traces)["leaked"]}
    assert sorted(leaked) == ["context", "cq", "mr", "pd", "qp"]
    assert leaked["mr"] == ("ibv_reg_mr", "loop_on")
    assert rdmatrace.summary(standin.trace("host_traffic", "writes", 1).traces)["leaked"] == []


def test_a_running_process_has_leaked_nothing_yet(standin, rdmatrace, tmp_path):
    with standin.tracing("host_traffic", "wait_for_input", traces=tmp_path):
        assert rdmatrace.summary(tmp_path)["leaked"] == []


def test_the_slowest_control_call_comes_first(standin, rdmatrace):
    delay = {"RDMATRACE_INJECT": "ibv_create_cq:delay_enter=300ms"}
    traces = standin.trace("host_traffic", "writes", 1, env=delay).traces
    slowest = rdmatrace.summary(traces)["slowest_calls"][0]
    assert slowest["call"] == "ibv_create_cq" and slowest["duration_ns"] >= 299e6


def test_peers_and_missing_ranks(standin, rdmatrace, tmp_path):
    traces = record_ring(standin, tmp_path / "job", 8, absent={3, 4, 7})
    summary = rdmatrace.summary(traces)
    assert summary["missing_ranks"] == [3, 4, 7]
    peers = {qp["rank"]: qp["peer"] and pick(qp["peer"], "rank", "qp_num") for qp in summary["qps"] if qp["sends"]}
    assert peers == {0: (1, 0x1012), 1: (2, 0x2012), 2: None, 5: (6, 0x6012), 6: None}
    lines = section(rdmatrace.text("summary", traces), "Processes")
    assert lines[0] == "ranks 3-4, 7 trace missing" and lines[1].startswith("ranks 0-2, 5-6 exited with 0")


def test_each_kind_of_outlier_is_pointed_at(standin, rdmatrace, tmp_path):
    odd = {2: {"STANDIN_DELAY_US": 5000}, 9: {"STANDIN_STATUS": f"{RETRIES_EXCEEDED}:20"}}
    traces = tmp_path / "job"
    record_ring(standin, traces, 12, lambda rank: odd.get(rank, {}), rounds=lambda rank: 4 if rank == 5 else 20)
    summary = rdmatrace.summary(traces)
    assert [outliers(summary, kind) for kind in ("ending", "failures", "latency")] == [[[9]], [[9]], [[2]]]
    assert outliers(summary, "traffic") == [[5], [5]]
    lines = section(rdmatrace.text("summary", traces), "Outliers")
    assert any(re.match(r"latency rank 2 .* SEND p50 ", line) for line in lines)


def test_a_job_of_like_ranks_has_no_outlier(standin, rdmatrace, tmp_path):
    assert rdmatrace.summary(record_ring(standin, tmp_path / "job", 12))["outliers"] == []


def test_a_thousand_ranks_take_one_screen(rdmatrace, thousand):
    text = rdmatrace.text("summary", thousand)
    assert len(text.splitlines()) <= 50 and max(map(len, text.splitlines())) <= 120
    assert text.startswith("1000 processes on 1000 hosts")
    assert "rank 617" in section(text, "Verdict")[0]
    failures = section(text, "Failures")
    assert failures[0].startswith("IBV_WC_LOC_PROT_ERR 1 rank 617 (node617")
    assert failures[1] == "IBV_WC_RETRY_EXC_ERR 3 ranks 614-616"
    assert section(text, "Processes")[-1].startswith("ranks 0-613, 622-999 exited with 0")
    assert section(text, "QPs")[1].startswith("rank 617 qp#1")
    assert len(section(rdmatrace.text("summary", "--all", thousand), "QPs")) == 2001


def test_a_thousand_ranks_give_one_finding(rdmatrace, thousand):
    (finding,) = (each for each in rdmatrace.findings(thousand) if each["severity"] != "note")
    assert "617" in str(finding) and "ranks 614-616, 618-621" in str(finding["evidence"])
    assert "IBV_WC_LOC_PROT_ERR" in finding["message"] + finding["cause"]


def test_a_command_line_cannot_drive_the_terminal(standin, rdmatrace):
    traces = standin.trace("host_traffic", "chain", "\x1b[2J\u202e\n" + "\u00e9" * 500).traces
    for options in [(), ("--all",), ("--json",)]:
        assert not re.search("[\x1b\u202e\ufffd]", rdmatrace.text("summary", *options, traces))
    assert max(map(len, rdmatrace.text("summary", traces).splitlines())) <= 120
