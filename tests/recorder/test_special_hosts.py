"""Hosts that are sanitized or sandboxed, or whose trace is truncated under them, run as they do untraced."""

import signal

import pytest

from harness.build import PROGRAMS, VIEWER
from harness.viewer import pick, posted_ids

RESERVE = {"RDMATRACE_RESERVE": 1, "RDMATRACE_SIZE": "16M"}
SANDBOXED = "set up\nstatus 4\n"

needs_gcc = pytest.mark.skipif(not (PROGRAMS / "host_sanitized").exists(), reason="only gcc's ASan is a shared library")


@needs_gcc
@pytest.mark.parametrize("host", ["host_sanitized", "host_sanitized_with_options"])
@pytest.mark.parametrize(
    "script",
    ['"$1" run -q -o "$2" -- "$0"', '"$1" run -q -o "$2" -- sh -c "$0; true"', 'eval "$("$1" env -o "$2")"; "$0"'],
    ids=["run", "child", "env"],
)
def test_a_sanitized_host_starts_and_is_traced(standin, rdmatrace, host, script):
    traces = standin.new_folder()
    result = standin.run("/bin/sh", "-c", script, PROGRAMS / host, VIEWER, traces)
    assert (result.status, result.stdout, result.stderr) == (0, "done\n", "")
    assert posted_ids(rdmatrace.show(traces)) == [1, 2, 3]


@needs_gcc
@pytest.mark.parametrize(
    "host, options, status",
    [("host_sanitized", None, 1), ("host_sanitized", "exitcode=43", 43), ("host_sanitized_with_options", None, 42)],
)
@pytest.mark.parametrize("bind_now", [None, 1])
def test_the_sanitizer_still_works_with_the_hosts_own_options(standin, host, options, status, bind_now):
    result = standin.trace(host, "overflow", env={"ASAN_OPTIONS": options, "LD_BIND_NOW": bind_now})
    assert result.status == status
    assert "heap-buffer-overflow" in result.stderr


# The host installs its filter through libc, or else unseen, with the trace reserved.
FILTERS = pytest.mark.parametrize(
    "env", [{"RDMATRACE_SIZE": "16M"}, RESERVE | {"BARE_PRCTL": 1}], ids=["through_libc", "reserved"]
)


@FILTERS
def test_in_a_sandbox_the_data_path_makes_no_system_call(standin, rdmatrace, env):
    result = standin.trace_unchanged("host_sandbox", stdout=SANDBOXED, env=env)
    assert result.trace_files[0].stat().st_size == 16 << 20
    summary = rdmatrace.summary(result.traces)
    assert pick(summary["calls"]["ibv_post_send"], "count", "failed") == (203_003, 1)
    assert pick(summary["processes"][0]["ending"], "how", "status") == ("exit", 0)
    assert "local-buffer" in [finding["rule"] for finding in rdmatrace.findings(result.traces)]


@FILTERS
def test_a_sandboxed_host_may_leave_by_underscore_exit(standin, env):
    standin.trace_unchanged("host_sandbox", "_exit", stdout=SANDBOXED, env=env)


def test_a_reserved_trace_serves_many_threads_at_once(standin, rdmatrace):
    result = standin.trace_unchanged("host_threads", "own_qps", 100, stdout="done\n", env=RESERVE)
    assert rdmatrace.counts(result.traces)["ibv_post_send"] == 10_000


def test_a_reserved_trace_needs_its_file_no_more(standin, tmp_path):
    traces = tmp_path / "doomed"
    standin.trace_unchanged("host_lifecycle", "delete_folder", traces, stdout="done\n", traces=traces, env=RESERVE)


@pytest.mark.parametrize("then", ["traffic", "call"])
@pytest.mark.parametrize("size", [0, 65536])
def test_truncating_a_live_trace_stops_tracing_and_not_the_host(standin, size, then):
    result = standin.trace_unchanged("host_bad_disk", "truncated", size, then, stdout="done\n", most_warnings=1)
    assert f"tracing has stopped: cannot write to {result.trace_files[0]}: it was truncated" in result.stderr


@pytest.mark.parametrize("size", [0, 65536])
def test_a_trace_that_is_truncated_just_as_it_grows_is_not_taken_for_whole(standin, size):
    result = standin.trace_unchanged("host_bad_disk", "truncated_as_it_grows", size, stdout="done\n", most_warnings=1)
    assert f"tracing has stopped: cannot write to {result.trace_files[0]}: it was truncated" in result.stderr


def test_what_is_left_of_a_truncated_trace_says_that_tracing_stopped(standin, rdmatrace):
    result = standin.trace("host_bad_disk", "truncated", 65536, "call")
    assert "stopped" in rdmatrace("summary", result.traces).output


def test_a_host_with_a_truncated_trace_dies_of_its_own_signal(standin):
    status = 128 + signal.SIGTERM
    standin.trace_unchanged("host_bad_disk", "truncated", 0, "sigterm", stdout="", status=status, most_warnings=1)


def test_a_bus_error_in_the_hosts_own_mapping_still_kills(standin, rdmatrace):
    result = standin.trace_unchanged("host_bad_disk", "own_bus_error", stdout="", status=128 + signal.SIGBUS)
    assert [ending["signal"] for ending in rdmatrace.endings(result.traces)] == ["SIGBUS"]
