"""A program cannot tell that the tracer has signal handlers, and the trace still says how it ended."""

import glob
import signal

import pytest

from harness.build import PLUGINS
from harness.viewer import pick

SIGSEGV, SIGTERM, SIGABRT = 128 + signal.SIGSEGV, 128 + signal.SIGTERM, 128 + signal.SIGABRT


@pytest.mark.parametrize("seed", range(20))
def test_any_order_of_actions_and_masks_looks_as_it_does_untraced(standin, seed):
    untraced = standin.run("host_handlers", "random_steps", seed)
    assert untraced.status == 0 and "got " in untraced.stdout
    traced = standin.trace("host_handlers", "random_steps", seed)
    assert traced.stdout.splitlines() == untraced.stdout.splitlines()
    assert (traced.status, len(traced.trace_files)) == (0, 1)


@pytest.mark.parametrize(
    "scenario, stdout",
    [
        ("chain_or_die", "cleaned up\n"),
        ("unblocked_in_ppoll", ""),
        ("small_alternate_stack first", ""),
        ("small_alternate_stack later", ""),
    ],
)
def test_sigterm_kills_and_leaves_a_stack(standin, rdmatrace, scenario, stdout):
    result = standin.trace_unchanged("host_handlers", *scenario.split(), stdout=stdout, status=SIGTERM)
    assert [pick(ending, "how", "signal") for ending in rdmatrace.endings(result.traces)] == [("signal", "SIGTERM")]
    assert "run_scenario" in rdmatrace.text("show", "--stacks", result.traces).partition("+++ killed")[2]


def test_a_child_of_vfork_changes_neither_its_parents_handlers_nor_its_ending(standin, rdmatrace):
    stdout = "got 2, on alternate stack 0\n"
    result = standin.trace_unchanged("host_handlers", "vfork_then_crash", stdout=stdout, status=SIGSEGV)
    assert [pick(ending, "signal", "address") for ending in rdmatrace.endings(result.traces)] == [("SIGSEGV", "0x34")]


@pytest.mark.parametrize(
    "last_step, status, then",
    [
        ("return", SIGSEGV, ""),
        ("raise", SIGSEGV, ""),
        ("abort", SIGABRT, ", whose handler ended with SIGABRT"),
        ("exit", 3, ", whose handler exited with 3"),
        ("_exit", 0, ", whose handler exited with 0"),
    ],
)
def test_a_crash_under_the_programs_own_handler_is_named_with_its_place(standin, rdmatrace, last_step, status, then):
    result = standin.trace_unchanged("host_handlers", "crash_handler", last_step, stdout="crash report\n", status=status)
    (finding,) = rdmatrace.findings(result.traces)
    assert pick(finding, "rule", "severity") == ("crash", "error")
    assert finding["message"].endswith(f"killed by SIGSEGV at address 0x34{then}")
    assert finding["stack"][0]["function"] == "fault_at"


@pytest.mark.parametrize(
    "scenario, stdout, status, ending",
    [
        ("crash_handler kill", "crash report\n", 128 + signal.SIGKILL, "ended without a record, some time after its own handler took SIGSEGV"),
        ("abort_handler_returns", "noted\n", SIGABRT, "killed by SIGABRT"),
        ("exit_after_sigterm", "noted\n", 1, "exited with 1 after its own handler took SIGTERM"),
        ("recover_then_exit", "", 1, "exited with 1"),
        ("fault_while_blocked", "", SIGSEGV, "killed by SIGSEGV at address 0x34"),
        ("sent_while_blocked", f"took {int(signal.SIGBUS)}\n", 0, "exited with 0"),
    ],
)
def test_the_ending_names_a_handled_signal_only_if_that_bears_on_it(standin, rdmatrace, scenario, stdout, status, ending):
    result = standin.trace_unchanged("host_handlers", *scenario.split(), stdout=stdout, status=status)
    assert f"+++ {ending} +++" in rdmatrace.text("show", result.traces)


@pytest.mark.parametrize("when", ["first", "later"])
@pytest.mark.parametrize("how", ["handles", "blocks", "ignores"])
def test_a_wild_pointer_and_a_truncated_trace_never_reach_the_program(standin, how, when):
    result = standin.trace_unchanged("host_handlers", "tracers_faults", how, when, stdout="done\n", most_warnings=1)
    assert "tracing has stopped" in result.stderr


@pytest.mark.parametrize(
    "scenario, stdout",
    [
        ("asked_during_system", "got 2, on alternate stack 0\n"),
        ("asked_by_version", "default\n"),
        ("ignored_across_exec", "alive\n"),
        ("wild_alternate_stack", "refused\n"),
    ],
)
def test_rarer_uses_of_actions_work_as_untraced(standin, scenario, stdout):
    standin.trace_unchanged("host_handlers", scenario, stdout=stdout)


def test_a_library_that_bypasses_our_hooks_can_chain_to_the_programs_handler(standin):
    stdout = "library got 15\ngot 15, on alternate stack 0\n" * 2
    standin.trace_unchanged("host_handlers", "chained_unseen", PLUGINS / "libhost_chaining_plugin.so", stdout=stdout)


def under_ucx(standin, traced, *scenario):
    """libucs has its own sigaction, and handles the signals of faults from the moment that it is loaded."""
    traces = standin.new_folder()
    env = standin.env(traces if traced else None)
    env["LD_PRELOAD"] = f"{env.get('LD_PRELOAD', '')} libucs.so.0"
    result = standin.run(*scenario, env=env)
    result.traces = traces
    return result


def test_the_guard_stays_in_front_of_ucxs_handlers(standin):
    result = under_ucx(standin, True, "host_handlers", "tracers_faults", "handles", "never")
    assert (result.status, result.stdout) == (0, "done\n")
    assert "tracing has stopped" in result.stderr


def test_a_crash_under_ucxs_handler_is_reported_by_both(standin, rdmatrace):
    for traced in (False, True):
        result = under_ucx(standin, traced, "host_signals", "segfault")
        assert (result.status, "Caught signal 11" in result.stderr) == (SIGSEGV, True)
        assert "rdmatrace.so" not in result.stderr
    assert [pick(ending, "signal", "address") for ending in rdmatrace.endings(result.traces)] == [("SIGSEGV", "0x34")]


def test_embedded_python_gets_its_keyboard_interrupt(standin):
    standin.trace_unchanged("host_runtimes", "python", "libpython3.11.so.1.0", stdout="checkpoint\n")


def test_ncurses_restores_the_terminal(standin):
    standin.trace_unchanged("host_runtimes", "ncurses", "libncursesw.so.6", stdout="status 0x100, echo on\n")


def test_an_embedded_jvm_reports_a_crash_and_so_does_the_trace(standin, rdmatrace, tmp_path):
    (library,) = glob.glob("/usr/lib/jvm/java-17-openjdk-*/lib/server/libjvm.so")
    for run in (standin.run, standin.trace):
        result = run("host_runtimes", "jvm", library)
        assert (result.status, "SIGSEGV" in (tmp_path / "crash.log").read_text()) == (SIGABRT, True)
        (tmp_path / "crash.log").unlink()
    assert [pick(each, "signal", "handled_signal", "address") for each in rdmatrace.endings(result.traces)] == [
        ("SIGABRT", "SIGSEGV", "0x34")
    ]
