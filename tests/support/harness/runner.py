"""Runs programs on this machine on a substitute for an RDMA device, traced or untraced."""

import contextlib
import itertools
import subprocess

from . import process
from .build import PRELOAD, PROGRAMS, built


class Runner:
    """`program` is a name in <build>/tests/bin, or an absolute path. A variable whose value is None is left unset."""

    def __init__(self, folder, home):
        self._folder = folder
        self._home = home
        self._numbers = itertools.count(1)

    def _with_device(self, env):
        """Returns `env` and the variables that select the device. Applying it twice changes nothing."""
        raise NotImplementedError

    def env(self, traces=None, **extra):
        """The variables that select the device and, given a folder for traces, the preload."""
        # No floor of free space, so that results do not depend on how full this machine's disk is.
        env = {"RDMATRACE_HOME": self._home, "RDMATRACE_MIN_FREE": 0}
        if traces:
            env |= {"LD_PRELOAD": built(PRELOAD), "RDMATRACE_DIR": traces}
        return self._with_device(env | extra)

    def new_folder(self):
        """An empty folder for traces."""
        folder = self._folder / f"traces{next(self._numbers)}"
        folder.mkdir()
        return folder

    def run(self, program, *args, env=None, **options):
        """Runs a program untraced."""
        options.setdefault("cwd", self._folder)
        return process.run([built(PROGRAMS / program), *args], self.env(**(env or {})), **options)

    def trace(self, program, *args, env=None, traces=None, **options):
        """Runs a program under the preload, recording in `traces` or else in a new folder."""
        traces = traces or self.new_folder()
        result = self.run(program, *args, env=self.env(traces, **(env or {})), **options)
        result.traces = traces
        return result

    def trace_unchanged(self, program, *args, stdout, status=0, most_warnings=0, env=None, **options):
        """Checks that a program prints `stdout` and ends with `status`, untraced and traced. Returns the traced run."""
        untraced = self.run(program, *args, env=env)
        assert untraced.behaviour == (status, stdout, []), "the program misbehaves even untraced"
        traced = self.trace(program, *args, env=env, **options)
        assert traced.behaviour == (status, stdout, [])
        assert len(traced.warnings) <= most_warnings, traced.stderr
        return traced

    @contextlib.contextmanager
    def tracing(self, program, *args, traces, env=None):
        """Starts a program under the preload, and gives its Popen once it has printed a line."""
        argv = [built(PROGRAMS / program), *args]
        env = self.env(traces, **(env or {}))
        with process.started(argv, env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as running:
            assert running.stdout.readline(), f"{program} ended early"
            yield running
