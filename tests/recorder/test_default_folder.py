"""The default folder keeps to its budget, and `rdmatrace clean` empties it on request."""

import pytest

from harness.build import PRELOAD

MIB = 1 << 20
SMALL = {"RDMATRACE_DIR": None, "RDMATRACE_SIZE": "256K", "RDMATRACE_BUDGET": "1M"}

HEALTHY = ("host_traffic", "writes", 100_000)
CRASH = ("host_signals", "segfault")


def traces_in(home):
    return set(home.rglob("*.rdmatrace"))


@pytest.fixture
def record(standin, home):
    """Runs a host with no folder of its own, and returns the trace that it added to the default one."""

    def one_run(command):
        earlier = traces_in(home)
        standin.trace(*command, env=SMALL)
        (trace,) = traces_in(home) - earlier
        return trace

    return one_run


def test_a_crash_loop_stays_within_the_budget_and_keeps_the_latest(record, home):
    latest = [record(CRASH) for _ in range(30)][-1]
    assert sum(trace.stat().st_size for trace in traces_in(home)) <= MIB + MIB // 4
    assert latest.exists()
    assert len(list(home.glob("*/"))) <= len(traces_in(home)), "the folders of removed runs were left behind"


def test_healthy_runs_go_before_an_older_crash(record):
    crash = record(CRASH)
    healthy = [record(HEALTHY) for _ in range(8)]
    assert (crash.exists(), healthy[0].exists(), healthy[-1].exists()) == (True, False, True)


def test_a_live_trace_is_never_removed(record, standin, rdmatrace, home):
    with standin.tracing("host_traffic", "wait_for_input", traces=home, env=SMALL):
        (live,) = traces_in(home)
        for _ in range(8):
            record(CRASH)
        rdmatrace.text("clean", "--all")
        assert traces_in(home) == {live}


def test_nothing_but_traces_is_ever_removed(record, rdmatrace, home, tmp_path):
    first = record(HEALTHY)
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    saved = elsewhere / first.name
    saved.write_bytes(first.read_bytes())
    (home / "link").symlink_to(elsewhere)
    strangers = [first.parent / "notes.txt", first.parent / "imitation.rdmatrace", home / "notes.txt"]
    for stranger in strangers:
        stranger.write_text("not a trace\n" * 1000)

    for _ in range(8):
        record(HEALTHY)
    rdmatrace.text("clean", "--all")
    assert not first.exists()
    assert [path for path in [saved, *strangers] if not path.exists()] == []


def test_clean_applies_the_budget_on_request(record, rdmatrace, home):
    crash, *_ = [record(CRASH), record(HEALTHY), record(HEALTHY)]
    assert rdmatrace("clean", env={"RDMATRACE_BUDGET": "300K", "RDMATRACE_MIN_FREE": "0"}).status == 0
    assert traces_in(home) == {crash}


def test_a_folder_that_the_user_named_is_left_alone(standin, tmp_path):
    for _ in range(8):
        result = standin.trace(*HEALTHY, traces=tmp_path, env={"RDMATRACE_SIZE": "256K", "RDMATRACE_BUDGET": "1M"})
    assert len(result.trace_files) == 8


def test_a_crash_loop_leaves_the_floor_of_free_space(lab):
    result = lab.run(
        f"""
        mkdir disk && mount -t tmpfs -o size=3M tmpfs disk && trap 'umount disk' EXIT
        export RDMATRACE_HOME=$WORK/disk/home RDMATRACE_SIZE=256K RDMATRACE_MIN_FREE=2M
        for _ in {{1..8}}; do LD_PRELOAD={PRELOAD} host_signals segfault; done 2>/dev/null
        df --output=avail -k disk | tail -n 1
        find disk -name '*.rdmatrace' | wc -l
        """
    )
    free_kib, kept = map(int, result.stdout.split())
    assert free_kib >= 2048 - 256
    assert kept >= 1
