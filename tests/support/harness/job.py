"""Runs a job of several ranks on the `mlx5` fixture or in the `lab`, whichever `machine` is."""

import shlex

from .build import VIEWER, built
from .lab import Lab

TIMEOUT_S = 300


def run(machine, launcher, program, env, traced):
    """Runs the words of `launcher` and then of `program`, with `rdmatrace run` between them if `traced`."""
    tracer = [built(VIEWER), "run", "--quiet", "--"] if traced else []
    argv = [*launcher, *tracer, *program]
    if isinstance(machine, Lab):
        env = {"RDMATRACE_DIR": "$WORK/traces"} | env
        # Through a pipe, because several writers to one file overwrite each other's lines.
        return machine.run(f"set -o pipefail; {shlex.join(map(str, argv))} | cat", env, TIMEOUT_S)
    traces = machine.new_folder() if traced else None
    result = machine.run(*argv, env={"RDMATRACE_DIR": traces} | env, timeout=TIMEOUT_S)
    result.traces = traces
    return result
