"""Files that are not what they should be, commands that cannot run, and mistyped settings."""

import pytest

from harness.viewer import posted_ids

READERS = ["show", "summary", "diagnose"]
VERSION_OFFSET = 8


@pytest.fixture
def trace(standin):
    (path,) = standin.trace("host_traffic", "writes", 20_000).trace_files
    return path


def assert_refused(result, *words):
    assert (result.status, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    assert [word for word in words if str(word) not in line] == [], line


@pytest.mark.parametrize("command", READERS)
@pytest.mark.parametrize(
    "content, cause",
    [(None, "No such file"), (b"", "empty"), (b"\x7fELF" + bytes(9000), "not a")],
    ids=["missing", "none", "foreign"],
)
def test_a_file_that_is_no_trace_is_refused_in_one_line(rdmatrace, tmp_path, command, content, cause):
    path = tmp_path / "given.rdmatrace"
    if content is not None:
        path.write_bytes(content)
    assert_refused(rdmatrace(command, path.name, cwd=tmp_path), path.name, cause)


@pytest.mark.parametrize("command", READERS)
def test_a_newer_format_is_refused_in_one_line(rdmatrace, trace, command):
    with open(trace, "r+b") as file:
        file.seek(VERSION_OFFSET)
        file.write((777).to_bytes(4, "little"))
    assert_refused(rdmatrace(command, trace.name, cwd=trace.parent), "777", "newer")


def test_a_folder_without_traces_is_refused_in_one_line(rdmatrace, tmp_path):
    assert_refused(rdmatrace("show", tmp_path), tmp_path, "no trace")


def test_having_no_latest_run_is_said_in_one_line(rdmatrace, home):
    assert_refused(rdmatrace("show"), home)


@pytest.mark.parametrize(
    "args", [["shwo"], ["show", "--no-such-flag"], ["show", "--qp", "banana"], ["run"]], ids=" ".join
)
def test_bad_usage_exits_2(rdmatrace, args):
    result = rdmatrace(*args)
    assert (result.status, result.stdout) == (2, "")
    assert result.stderr


def test_a_trace_cut_short_is_read_up_to_the_cut(rdmatrace, trace):
    recorded = trace.read_bytes().rstrip(b"\0")
    trace.write_bytes(recorded[: len(recorded) * 3 // 4 + 1])
    assert len(rdmatrace("show", trace).warnings) == 1
    ids = posted_ids(rdmatrace.show(trace))
    assert 1000 < len(ids) < 20_000
    assert ids == list(range(1, len(ids) + 1))


@pytest.mark.parametrize(
    "name, value",
    [
        ("RDMATRACE_SIEZ", "1M"),
        ("RDMATRACE_SIZE", "plenty"),
        ("RDMATRACE_SIZE", "1K"),
        ("RDMATRACE_SIZE", "-5M"),
        ("RDMATRACE_SIZE", "99999999999999999999G"),
        ("RDMATRACE_RECORD", "some"),
        ("RDMATRACE_MODE", "999"),
        ("RDMATRACE_SIGNALS", "maybe"),
        ("RDMATRACE_STACKS", "2"),
        ("RDMATRACE_PRIVATE_DATA", "please"),
        ("RDMATRACE_BUDGET", "1X"),
        ("RDMATRACE_MIN_FREE", "half"),
    ],
)
def test_a_mistyped_setting_is_warned_about_once_and_tracing_goes_on(standin, rdmatrace, name, value):
    result = standin.trace_unchanged("host_traffic", "writes", 10, stdout="done\n", most_warnings=1, env={name: value})
    assert name in result.stderr
    assert rdmatrace.counts(result.traces)["ibv_post_send"] == 10


def test_a_log_that_cannot_be_opened_is_warned_about_once(standin, rdmatrace):
    env = {"RDMATRACE_LOG": "/nowhere/failures.log"}
    result = standin.trace_unchanged("host_long_run", "failing_registrations", 50, stdout="", most_warnings=1, env=env)
    assert "/nowhere/failures.log" in result.stderr
    assert rdmatrace.summary(result.traces)["calls"]["ibv_reg_mr"]["failed"] == 50
