"""Records the cases of field_cases, each with its control, in one command of the lab."""

import shlex
import subprocess
from dataclasses import dataclass

from harness.build import PRELOAD, built
from recording import Recording, Run

CASE_TIMEOUT_S = 90
SIDE_BY_SIDE = 4

# Where a case runs.
PLAIN = "plain"  # Beside others, with or without the router.
ROUTED = "routed"  # Beside others, under with-router.
ROUTED_ALONE = "routed alone"  # It changes the router.
WIRED = "wired"  # Under a with-wire of its own.
ALONE = "alone"  # It changes the guest.


@dataclass(frozen=True)
class FieldCase:
    name: str
    sees: str  # In the output of the fault, and not in that of its control.
    rule: str
    values: str  # In the first finding, as for expectations.Fault.
    culprits: str = "a"  # Sides, such as "a b". Side a is the first process.
    where: str = PLAIN
    two_processes: bool = True
    severity: str = "error"


def _command(case, variant):
    run = Run(case.name, variant)
    words = ["with-wire"] * (case.where == WIRED) + ["timeout", "-s", "KILL", str(CASE_TIMEOUT_S)]
    words += ["env", f"LD_PRELOAD={built(PRELOAD)}", f"RDMATRACE_DIR=out/{run}", "field_cases", case.name]
    words += ["--two-processes"] * case.two_processes + ["--fixed"] * (variant == "fixed")
    # Through a pipe, because several writers to one file overwrite each other's lines.
    return f"mkdir -p -m 1777 out/{run}; {{ {shlex.join(words)}; echo exit=$?; }} 2>&1 | cat >out/{run}.txt"


def script(cases):
    """Leaves each run's traces in out/CASE-faulty or out/CASE-fixed, and its output beside that folder."""

    def commands(*places):
        return [_command(case, variant) for case in cases if case.where in places for variant in ("faulty", "fixed")]

    together = f"printf '%s\\0' {shlex.join(commands(ROUTED, PLAIN))} | xargs -0 -n 1 -P {SIDE_BY_SIDE} sh -c"
    routed = "\n".join([together, *commands(ROUTED_ALONE)])
    return "\n".join([shlex.join(["with-router", "bash", "-c", routed]), *commands(WIRED), *commands(ALONE)])


def record(lab, cases):
    """Returns the Recording of each (name, "faulty" or "fixed")."""
    result = lab.run(script(cases) + '\ntar --sparse -cf "$TRACES/out.tar" out', timeout=10 * CASE_TIMEOUT_S)
    assert result.status == 0, result.output
    subprocess.run(["tar", "--no-same-owner", "-xf", "out.tar"], cwd=result.traces, check=True)
    (result.traces / "out.tar").unlink()
    out = result.traces / "out"
    runs = [Run(case.name, variant) for case in cases for variant in ("faulty", "fixed")]
    return {(run.case, run.variant): Recording(run, (out / f"{run}.txt").read_text(), out / str(run)) for run in runs}
