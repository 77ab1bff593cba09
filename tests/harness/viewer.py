"""Runs the rdmatrace command on this machine."""

import json

from . import process
from .build import VIEWER, built


class Viewer:
    def __init__(self, home):
        self.home = home  # Stands in for the default folder, so that no test touches the user's own traces.

    def __call__(self, *args, env=None, **options):
        """Runs `rdmatrace ARGS...` and returns its Result, whatever the exit status."""
        return process.run([built(VIEWER), *args], {"RDMATRACE_HOME": self.home, **(env or {})}, **options)

    def text(self, *args, statuses=(0,)):
        result = self(*args)
        assert result.status in statuses, f"rdmatrace {args} exited {result.status}: {result.stderr}"
        return result.stdout

    def show(self, *args):
        """The calls, as a list of dictionaries."""
        return [json.loads(line) for line in self.text("show", "--json", *args).splitlines()]

    def summary(self, *args):
        return json.loads(self.text("summary", "--json", *args))

    def counts(self, *args):
        """How often each function was called."""
        return {name: row["count"] for name, row in self.summary(*args)["calls"].items()}

    def diagnose(self, *args):
        return json.loads(self.text("diagnose", "--json", *args, statuses=(0, 1)))

    def findings(self, *args):
        return self.diagnose(*args)["findings"]

    def known_calls(self):
        """The rows of `rdmatrace list`, by name."""
        return {row["call"]: row for row in map(json.loads, self.text("list", "--json").splitlines())}
