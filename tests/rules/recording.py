"""Records the programs of tests/support/cases in the lab, many to a guest command."""

import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness.build import PRELOAD, built

# Enough for each side to fill a trace of 256K several times over.
WARM_UP = ("--warm-up", "3000")
VARIANTS = {
    "classic": (),
    "two": ("--two-processes",),
    "extended": ("--extended",),
    "extended-two": ("--extended", "--two-processes"),
    "bare": ("--extended-bare",),
    "bare-two": ("--extended-bare", "--two-processes"),
    "wrapped-two": ("--two-processes", *WARM_UP),
    "wrapped-bare-two": ("--extended-bare", "--two-processes", *WARM_UP),
    "supervised": (),  # Under `rdmatrace run`, which alone sees how the process ended.
}

# These run under with-wire, one at a time.
WIRED = {
    "cm_nobody_answers",
    "ok_path_returns_in_time",
    "ok_port_flaps_while_idle",
    "ok_tries_second_address",
    "path_lost",
    "port_down",
    "rtr_nobody_answers",
}

BATCH = 40
SIDE_BY_SIDE = 4  # Most of a case's time is spent waiting.
CASE_TIMEOUT_S = 60


@dataclass(frozen=True)
class Run:
    case: str
    variant: str = "classic"

    def __str__(self):
        return f"{self.case}-{self.variant}"

    @property
    def script(self):
        """Leaves the traces in a folder of the run's name, and the output and exit status beside it."""
        if self.variant == "supervised":
            tracer = ["env", "RDMATRACE_SIGNALS=0", "rdmatrace", "run", "--quiet", "-o", f"out/{self}", "--"]
        else:
            tracer = ["env", f"LD_PRELOAD={built(PRELOAD)}", f"RDMATRACE_DIR=out/{self}"]
        if self.variant.startswith("wrapped"):
            tracer.append("RDMATRACE_SIZE=256K")
        wire = ["with-wire"] if self.case in WIRED else []
        limit = ["timeout", "-s", "KILL", str(CASE_TIMEOUT_S)]
        command = shlex.join([*wire, *limit, *tracer, "cases", self.case, *VARIANTS[self.variant]])
        return f"{command} >out/{self}.txt 2>&1; echo exit=$? >>out/{self}.txt"


@dataclass
class Recording:
    run: Run
    output: str
    traces: Path

    @property
    def facts(self):
        return facts_in(self.output)

    def trace_of(self, side):
        return trace_of(self.traces, self.facts[{"a": "pid", "b": "b_pid"}[side]])


def facts_in(output):
    """The `name=value` lines in which a program tells its QP numbers, keys and pids."""
    return dict(re.findall(r"^(\w+)=(\w+)$", output, re.MULTILINE))


def trace_of(folder, pid):
    (trace,) = (path for path in folder.glob("*.rdmatrace") if pid in re.findall(r"\d+", path.name))
    return trace


class Recorder:
    """Records a run when it is first asked for, together with the next few that the selected tests will need."""

    def __init__(self, lab, planned):
        self._lab = lab
        self._planned = list(dict.fromkeys(planned))
        self._done = {}

    def __call__(self, run):
        if run not in self._done:
            waiting = [other for other in self._planned if other != run and other not in self._done]
            self._record([run, *waiting[: BATCH - 1]])
        return self._done[run]

    def _record(self, runs):
        together = [shlex.quote(run.script) for run in runs if run.case not in WIRED]
        script = [
            "mkdir -p -m 1777 " + " ".join(f"out/{run}" for run in runs),
            f"printf '%s\\0' {' '.join(together)} | xargs -0 -n 1 -P {SIDE_BY_SIDE} sh -c",
            *(run.script for run in runs if run.case in WIRED),
            'tar --sparse -cf "$TRACES/out.tar" out',
        ]
        result = self._lab.run("\n".join(script), timeout=5 * CASE_TIMEOUT_S)
        assert result.status == 0, result.output
        subprocess.run(["tar", "--no-same-owner", "-xf", "out.tar"], cwd=result.traces, check=True)
        (result.traces / "out.tar").unlink()
        out = result.traces / "out"
        for run in runs:
            self._done[run] = Recording(run, (out / f"{run}.txt").read_text(), out / str(run))
