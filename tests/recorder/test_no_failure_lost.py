"""Whatever a host has used the trace's room for, and however the disk stalls, its last failure is found."""

import struct

import pytest

from harness.build import PLUGINS
from harness.mlx5 import ROCE
from harness.viewer import failed_lengths, pick, posted_ids

SMALL = {"RDMATRACE_SIZE": "4M"}
LOC_PROT_ERR = "status 4\n"


def assert_overrun_is_found(rdmatrace, result):
    assert result.behaviour == (0, LOC_PROT_ERR, [])
    found = [finding for finding in rdmatrace.findings(result.traces) if finding["rule"] == "local-buffer"]
    assert [finding["severity"] for finding in found] == ["error"]
    assert "4242" in str(pick(found[0], "message", "cause", "evidence"))


@pytest.mark.parametrize("scenario", [("threads_that_left", 200, 1), ("many_live_mrs",)], ids=lambda words: words[0])
def test_a_crowded_trace_on_libmlx5(mlx5, rdmatrace, scenario):
    assert_overrun_is_found(rdmatrace, mlx5.trace("host_strain", *scenario, env=ROCE | SMALL))


@pytest.mark.parametrize(
    "scenario", ["threads_that_left 200 100", "threads_that_sleep 200 1", "many_live_mrs new_mr", "many_idle_qps"]
)
def test_what_is_in_use_outranks_what_is_idle(standin, rdmatrace, scenario):
    size = "1M" if scenario == "many_idle_qps" else "4M"
    assert_overrun_is_found(rdmatrace, standin.trace("host_strain", *scenario.split(), env={"RDMATRACE_SIZE": size}))


def test_a_disk_that_stalls_while_the_trace_grows_holds_up_no_other_record(standin, rdmatrace):
    result = standin.trace("host_bad_disk", "slow_growth")
    assert result.warnings == []
    assert_overrun_is_found(rdmatrace, result)
    assert failed_lengths(rdmatrace, result.traces) == [111, 222]
    assert result.trace_files[0].stat().st_size > 8 << 20


def test_tracing_goes_on_after_a_store_has_stalled_under_the_lock(standin, rdmatrace):
    result = standin.trace("host_bad_disk", "slow_store")
    assert_overrun_is_found(rdmatrace, result)
    assert failed_lengths(rdmatrace, result.traces)[-1] == 222
    assert rdmatrace.summary(result.traces)["calls"]["ibv_reg_mr"]["failed"] == 2
    assert "has stopped" not in result.stderr


def test_verbs_in_a_librarys_fork_handlers_go_to_the_right_trace(standin, rdmatrace):
    result = standin.trace_unchanged("host_fork", stdout="done\n")
    by_trace = [(posted_ids(rdmatrace.show(trace)), failed_lengths(rdmatrace, trace)) for trace in result.trace_files]
    assert sorted(by_trace) == [([1, 2, 3, 4], [1, 2, 3, 4]), ([101, 102], [101, 102])]
    assert sorted(rdmatrace.counts(trace)["ibv_post_send"] for trace in result.trace_files) == [2, 4]


def test_failed_completions_are_counted_when_their_records_are_overwritten(standin, rdmatrace):
    result = standin.trace("host_strain", "many_failed_qps", env={"RDMATRACE_SIZE": "256K"})
    counts = rdmatrace.summary(result.traces)["failed_completions"]
    assert counts == {"IBV_WC_REM_ACCESS_ERR": 8300, "IBV_WC_LOC_PROT_ERR": 1}


def test_a_failed_completion_is_counted_and_named_when_its_thread_gets_no_chunk(standin, rdmatrace):
    result = standin.trace("host_strain", "threads_that_sleep", 200, 100, env=SMALL)
    assert 4242 not in posted_ids(rdmatrace.show(result.traces))
    assert rdmatrace.summary(result.traces)["failed_completions"] == {"IBV_WC_LOC_PROT_ERR": 1}
    # The entry of status 4, as rdmatrace-format(5) gives it.
    count, _, wr_id, _, _, _, status = struct.unpack_from("<3Q3IH", result.trace_files[0].read_bytes(), 624 + 4 * 40)
    assert (count, wr_id, status) == (1, 4242, 4)


def test_a_device_that_is_opened_while_the_trace_is_being_made_is_traced(standin, rdmatrace):
    result = standin.trace("host_bad_disk", "slow_start")
    assert (result.status, result.stdout) == (0, "status 4\n")
    assert rdmatrace.counts(result.traces)["ibv_post_send"] == 101
    diagnosis = rdmatrace.diagnose(result.traces)
    assert [finding["rule"] for finding in diagnosis["findings"]] == ["local-buffer"]
    assert "counted but not recorded" in str(diagnosis)


def test_a_library_that_is_loaded_again_and_again_stays_traced(standin, rdmatrace):
    plugin = PLUGINS / "libhost_plugin.so"
    result = standin.trace_unchanged("host_loader", "reload", plugin, "write_ten", 200, stdout="done\n" * 200)
    assert pick(rdmatrace.counts(result.traces), "ibv_post_send", "ibv_open_device") == (2000, 200)


def test_a_queue_keeps_its_totals_when_another_thread_makes_one_at_its_address(standin, rdmatrace):
    result = standin.trace_unchanged("host_reused_address", stdout="done\n", env={"RDMATRACE_SIZE": "256K"})
    assert [qp["sends"] for qp in rdmatrace.summary(result.traces)["qps"]] == [20_000, 7]
