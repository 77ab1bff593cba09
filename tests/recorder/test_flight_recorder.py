"""A trace stays within its cap, and keeps what matters when it overwrites itself."""

import signal
import sys
import time

import pytest

from harness.viewer import failed_lengths, pick, posted_ids

LEAST = {"RDMATRACE_SIZE": "256K"}
KIB, MIB = 1 << 10, 1 << 20


def size_of(result):
    (trace,) = result.trace_files
    return trace.stat().st_size


@pytest.mark.parametrize("setting, cap", [("256K", 256 * KIB), ("1M", MIB)])
def test_the_newest_traffic_is_kept_and_counts_stay_exact(standin, rdmatrace, setting, cap):
    result = standin.trace_unchanged(
        "host_traffic", "writes", 300_000, stdout="done\n", env={"RDMATRACE_SIZE": setting}
    )
    assert size_of(result) <= cap
    assert pick(rdmatrace.counts(result.traces), "ibv_post_send", "ibv_poll_cq") == (300_000, 300_000)
    ids = posted_ids(rdmatrace.show(result.traces))
    assert 1 not in ids
    assert ids[-500:] == list(range(299_501, 300_001))


def test_the_default_cap_is_64_mib_and_unlimited_has_none(standin):
    capped = standin.trace("host_traffic", "writes", 8_000_000)
    unlimited = standin.trace("host_traffic", "writes", 8_000_000, env={"RDMATRACE_SIZE": "unlimited"})
    assert 60 * MIB < size_of(capped) <= 64 * MIB < size_of(unlimited)


def test_a_short_run_does_not_take_its_whole_cap(standin):
    assert size_of(standin.trace("host_traffic", "writes", 10)) <= 2 * MIB


@pytest.mark.parametrize("command", ["show", "summary", "diagnose"])
def test_the_viewer_says_what_was_overwritten(standin, rdmatrace, command):
    wrapped = standin.trace("host_traffic", "writes", 100_000, env=LEAST)
    whole = standin.trace("host_traffic", "writes", 100, env=LEAST)
    assert "overwritten" in rdmatrace(command, wrapped.traces).output
    assert "overwritten" not in rdmatrace(command, whole.traces).output


def test_old_failures_outlast_overwriting_with_the_traffic_before_them(standin, rdmatrace):
    result = standin.trace("host_long_run", "old_incidents", env=LEAST)
    assert size_of(result) <= 256 * KIB
    assert failed_lengths(rdmatrace, result.traces) == [111, 222]
    assert {99_999, 100_000, 199_999, 200_000, 300_000} <= set(posted_ids(rdmatrace.show(result.traces)))


def test_live_objects_outlast_churn(standin, rdmatrace):
    result = standin.trace("host_long_run", "registration_churn", 50_000, env=LEAST)
    (creation,) = rdmatrace.show("--call", "ibv_create_qp", result.traces)
    assert creation["args"]["qp_init_attr"]["cap"]["max_send_wr"] == 16
    states = [call["args"]["attr"]["qp_state"] for call in rdmatrace.show("--call", "ibv_modify_qp", result.traces)]
    assert states == ["IBV_QPS_INIT", "IBV_QPS_RTR", "IBV_QPS_RTS"]
    assert len(rdmatrace.summary(result.traces)["leaked"]) == 5  # The context, PD, MR, CQ and QP.


def test_a_million_failed_registrations_keep_the_first_the_latest_and_other_kinds(standin, rdmatrace):
    result = standin.trace("host_long_run", "failing_registrations", 1_000_000, env=LEAST)
    assert (result.status, result.stderr) == (0, "")
    assert size_of(result) <= 256 * KIB
    assert pick(rdmatrace.summary(result.traces)["calls"]["ibv_reg_mr"], "count", "failed") == (1_000_001, 1_000_000)
    lengths = failed_lengths(rdmatrace, result.traces)
    assert (lengths[0], lengths[-1]) == (1, 1_000_000)
    assert [call["error"] for call in rdmatrace.show("--call", "ibv_dealloc_pd", result.traces)] == ["EBUSY"]


def test_a_million_failed_posts_keep_the_first_and_the_latest(standin, rdmatrace):
    result = standin.trace("host_long_run", "failing_posts", 1_000_000, env=LEAST)
    assert size_of(result) <= 256 * KIB
    assert pick(rdmatrace.summary(result.traces)["calls"]["ibv_post_send"], "count", "failed") == (1_000_016, 1_000_000)
    ids = posted_ids(rdmatrace.show("--failed", result.traces))
    assert (ids[0], ids[-1]) == (1, 1_000_000)


@pytest.mark.parametrize("before, after", [(3, 3), (100_000, 3), (100_000, 100_000)], ids=["whole", "before", "both"])
@pytest.mark.parametrize(
    "scenario, rule, value",
    [("send_queue_full", "send-queue-full", "16"), ("no_receive_posted", "no-receive-posted", "7000001")],
)
def test_a_fault_is_diagnosed_as_well_after_a_wrap(standin, rdmatrace, scenario, rule, value, before, after):
    result = standin.trace("host_long_run", scenario, before, after, env=LEAST)
    finding = rdmatrace.findings(result.traces)[0]
    assert pick(finding, "rule", "severity") == (rule, "error")
    assert value in str(pick(finding, "message", "cause", "evidence"))


@pytest.mark.parametrize(
    "scenario, steps, call, count",
    [
        ("registration_churn", 300_000, "ibv_dereg_mr", 300_000),
        ("connection_churn", 50_000, "ibv_destroy_qp", 50_000),
        ("thread_churn", 20_000, "ibv_post_send", 20_000),
        ("failure_churn", 300_000, "ibv_reg_mr", 300_001),
    ],
)
def test_churn_grows_neither_disk_nor_memory(standin, rdmatrace, scenario, steps, call, count):
    result = standin.trace("host_long_run", scenario, steps, env=LEAST)
    assert (result.status, result.stderr) == (0, "")
    in_use_kib, mapped_kib = map(int, result.stdout.split())
    assert in_use_kib < 1024 and mapped_kib < 4096  # The stand-in's own key table accounts for 512.
    assert size_of(result) <= 256 * KIB
    assert rdmatrace.counts(result.traces)[call] == count


def test_when_objects_alone_fill_the_cap_the_trace_says_what_it_dropped(standin, rdmatrace):
    result = standin.trace_unchanged("host_long_run", "hoard_regions", 20_000, stdout="", most_warnings=1, env=LEAST)
    assert size_of(result) <= 256 * KIB
    assert rdmatrace.counts(result.traces)["ibv_reg_mr"] == 20_001
    assert "dropped" in rdmatrace("summary", result.traces).output


@pytest.mark.parametrize("delay_ms", range(0, 40, 4))
def test_sigkill_at_any_moment_loses_no_call_that_had_returned(standin, rdmatrace, tmp_path, delay_ms):
    counter = tmp_path / "returned"
    counter.write_bytes(bytes(8))
    traces = tmp_path / "traces"
    with standin.tracing("host_long_run", "until_killed", counter, traces=traces, env=LEAST) as host:
        time.sleep(delay_ms / 1000)
        host.send_signal(signal.SIGKILL)
        host.wait()
    returned = int.from_bytes(counter.read_bytes(), sys.byteorder)
    # One more may have been recorded and not yet counted by the host.
    assert rdmatrace.counts(traces)["ibv_post_send"] in (returned, returned + 1)
    ids = posted_ids(rdmatrace.show(traces))
    assert ids[-1] in (returned, returned + 1)
    assert ids == list(range(ids[0], ids[-1] + 1))
