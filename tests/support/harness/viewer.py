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

    def endings(self, *args):
        """How each process ended."""
        return [row["ending"] for row in self.summary(*args)["processes"]]


def outline(calls):
    """Each call of `Viewer.show` as (depth, name, error)."""
    return [(call["depth"], call["call"], call["error"]) for call in calls]


def posted_ids(calls):
    """The wr_id of every request in the ibv_post_send calls among `calls`."""
    return [wr["wr_id"] for call in calls if call["call"] == "ibv_post_send" for wr in call["args"]["wr"]]


def completions(calls):
    return [wc for call in calls for wc in call.get("wc") or []]


def pick(mapping, *keys):
    """The values of `keys` as a tuple, so that one comparison can check them all."""
    return tuple(mapping[key] for key in keys)


def failed_lengths(rdmatrace, traces):
    """The length of every ibv_reg_mr that failed."""
    calls = rdmatrace.show("--call", "ibv_reg_mr", "--failed", traces)
    return [call["args"]["length"] for call in calls if call["call"] == "ibv_reg_mr"]
