"""`rdmatrace top` for scripts and in a real terminal, and the same figures as metrics for Prometheus."""

import contextlib
import json
import os
import re
import resource
import struct
import subprocess
import time

import pytest

from harness import process
from harness.build import PROGRAMS, VIEWER, built


@contextlib.contextmanager
def running(standin, traces, *rates):
    """A process for each rate, which makes so many writes of 8 bytes a second to itself."""
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(standin.tracing("host_long_run", "paced", rate, 60_000, traces=traces))
            for rate in rates
        ]


def once(rdmatrace, *args):
    return {row["pid"]: row for row in json.loads(rdmatrace.text("top", "--once", "--json", *args))["processes"]}


def test_once_gives_the_rate_of_each_running_process(standin, rdmatrace):
    traces = standin.trace("host_traffic", "writes", 1).traces
    with running(standin, traces, 10_000, 0) as (busy, idle):
        rows = once(rdmatrace, traces)
        assert {busy.pid, idle.pid} <= set(
            once(rdmatrace, "-d", "10ms")
        ), "found with no PATH, outside the default folder"
        assert len(rdmatrace.text("top", "-d", "10ms", traces).splitlines()) == 4, "off a terminal it prints once"
    assert set(rows) == {busy.pid, idle.pid}
    assert rows[busy.pid]["bytes_per_second"] == pytest.approx(2 * 80_000, rel=0.1)
    assert (rows[busy.pid]["idle_seconds"], rows[busy.pid]["verdict"]["level"]) == (0, "ok")
    assert rows[idle.pid]["bytes_per_second"] == 0 and rows[idle.pid]["idle_seconds"] >= 1


def test_with_nothing_running_it_says_so(rdmatrace, tmp_path):
    assert rdmatrace.text("top", "--once", tmp_path) == "No traced process is running.\n"
    assert rdmatrace("top", "--once", tmp_path / "none").status == 2


def test_the_verdict_of_a_running_process(standin, rdmatrace, tmp_path):
    with standin.tracing("host_traffic", "fail_and_wait", traces=tmp_path, env={"STANDIN_STATUS": 4}) as failed:
        row = once(rdmatrace, "-d", "10ms", tmp_path)[failed.pid]
    assert (row["verdict"]["level"], row["failed_completions"]) == ("error", 1)


@pytest.mark.full
def test_sixteen_busy_processes_take_under_two_per_cent_of_a_core(standin, tmp_path):
    def processor_seconds(seconds):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        process.run(["timeout", seconds, built(VIEWER), "top", "--json", tmp_path])
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    with running(standin, tmp_path, *[200_000] * 16):
        time.sleep(5)
        assert processor_seconds(30) / 30 < 0.02


class Terminal:
    """A tmux server of this test's own."""

    def __init__(self, socket):
        self._tmux = ["tmux", "-f", "/dev/null", "-S", socket]

    def __call__(self, *args):
        return subprocess.run([*self._tmux, *map(str, args)], capture_output=True, text=True).stdout

    def shows(self, pattern, *keys):
        """Types the keys, and waits for the pattern to appear."""
        self("send-keys", *keys)
        for _ in range(200):
            if re.search(pattern, screen := self("capture-pane", "-p"), re.DOTALL):
                return
            time.sleep(0.05)
        pytest.fail(f"{pattern} is not in:\n{screen}")


def test_in_a_terminal(standin, tmp_path):
    terminal = Terminal(tmp_path / "tmux")
    with running(standin, tmp_path, 1000, 20_000) as (slow, fast), contextlib.ExitStack() as stack:
        terminal(
            "new-session", "-d", "-x", 110, "-y", 24, f"{built(VIEWER)} top -d 200ms {tmp_path}; echo ended $?; cat"
        )
        stack.callback(terminal, "kill-server")
        terminal.shows(rf"2 traced processes.*VERDICT.*{slow.pid} .*KiB/s.* ok")
        terminal.shows(rf"SENTv.*{fast.pid} .*{slow.pid} ", *"<" * 5)
        terminal.shows(rf"SENT\^.*{slow.pid} .*{fast.pid} ", "I")
        terminal.shows(rf"Connections of .*{fast.pid}.*qp#1 .* RC +RTS .*itself", "End", "Enter")
        terminal.shows("invert the order", "Left", "F1")
        terminal.shows(rf"VERDICT\n *{slow.pid} [^\n]*\n\n", "Space", "/", slow.pid, "Enter")
        terminal("resize-window", "-x", 20, "-y", 3)
        terminal.shows("2 traced")
        terminal("resize-window", "-x", 110, "-y", 24)
        fast.kill()
        terminal.shows("1 traced process,")
        terminal.shows("ended 0", "q")


def metrics(rdmatrace, *paths):
    """By name, the values of all processes. promtool must accept them."""
    text = rdmatrace.text("export", "--format", "prometheus", "-o", "-", *paths)
    check = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True, text=True)
    assert (check.returncode, check.stdout + check.stderr) == (0, "")
    values = {}
    for name, value in re.findall(r"^rdmatrace_(\w+).* (\d+)$", text, re.MULTILINE):
        values.setdefault(name, []).append(int(value))
    return values


def test_counters_do_not_fall_when_qps_are_destroyed(standin, rdmatrace, tmp_path):
    with standin.tracing("host_long_run", "paced", *[500, 10, -1, 10] * 2000, traces=tmp_path):
        sends = [metrics(rdmatrace, tmp_path)["sends_total"][0] for _ in range(8)]
    assert sends == sorted(sends) and sends[0] < sends[-1]
    ended = metrics(rdmatrace, standin.trace("host_traffic", "writes", 100).traces)
    assert [ended[name] for name in ("sends_total", "sent_bytes_total", "qps", "running")] == [[100], [800], [0], [0]]


def test_metrics_name_the_culprit_and_keep_a_hostile_name_as_text(job, rdmatrace):
    ranks = job.ranks(3)
    job.ring(ranks)
    ranks[1].trace._host = 'a"b\\c\nd'
    ranks[1].killed_by(9)
    for rank in ranks[::2]:
        rank.killed_by(15)
    assert sorted(metrics(rdmatrace, job.write())["culprit"]) == [0, 0, 1]


def test_a_machine_with_no_trace_gives_valid_metrics(rdmatrace):
    assert "processes" in metrics(rdmatrace)


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda file: file.truncate(0), id="emptied"),
        pytest.param(lambda file: file.truncate(3000), id="cut_short"),
        pytest.param(lambda file: os.pwrite(file.fileno(), struct.pack("<I", 99), 8), id="newer_format"),
    ],
)
def test_one_bad_trace_is_named_and_the_others_are_still_read(standin, rdmatrace, tmp_path, spoil):
    # This one makes no further call, so it does not notice the harm and let go of its trace.
    idle = standin.tracing("host_verdicts", "busy", 0, traces=tmp_path)
    with running(standin, tmp_path, 0) as (good,), idle as bad:
        (trace,) = tmp_path.glob(f"*.{bad.pid}.rdmatrace")
        with trace.open("r+b") as file:
            spoil(file)
        results = [rdmatrace("export", "--format", "prometheus", "-o", "-"), rdmatrace("top", "--once", "-d", "1ms")]
    for result in results:
        assert result.status == 0 and re.search(rf"\b{good.pid}\b", result.stdout)
        assert len([line for line in result.warnings if str(trace) in line and "skipped" in line]) == 1


def test_a_process_with_mounts_of_its_own_is_found(standin, rdmatrace, tmp_path):
    private = tmp_path / "private"
    private.mkdir()
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    unshare += ["sh", "-c", f'mount -t tmpfs none {private} && exec "$@"', "sh"]
    if process.run([*unshare, "true"]).status != 0:
        pytest.skip("this user may not make a mount namespace")
    settings = [f"{name}={value}" for name, value in standin.env(private, STANDIN_STATUS=4).items()]
    argv = [*unshare, "env", *settings, built(PROGRAMS / "host_traffic"), "fail_and_wait"]
    with process.started(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        assert host.stdout.readline() and not list(private.iterdir())
        for paths in ([], [f"/proc/{host.pid}/root{private}"]):
            assert once(rdmatrace, "-d", "1ms", *paths)[host.pid]["verdict"]["level"] == "error"
        text = rdmatrace.text("export", "--format", "prometheus", "-o", "-")
    assert re.search(rf'verdict_info.*pid="{host.pid}".*level="error"', text)
