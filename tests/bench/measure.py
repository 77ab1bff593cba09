"""The measurements. Contenders take turns in short slices, so that a slow spell of the machine hits them alike."""

import contextlib
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from contenders import UNTRACED, Contender, environment, peer
from dirty_pages import DirtyPages
from perftest import Perftest
from players import Loop, LoopPlayer, Player, Slice, Stage

Turns = dict[str, list[Slice]]  # By contender. Slices with the same index were played one after the other.


@dataclass(frozen=True)
class Cost:
    """What a contender adds to an operation."""

    median_ns: float
    mean_ns: float  # Unlike the median, it includes work that is done only now and then.
    faults_per_thousand: float


@dataclass(frozen=True)
class Tail:
    percentile_ns: float
    longest_ns: float
    faults_per_thousand: float


@dataclass(frozen=True)
class Growth:
    """What the operations that fill a trace cost."""

    operations: float
    ms: float  # Over the same operations untraced.
    one_time_ms: float  # Over the same operations on a full trace, so it rises if a full trace gets cheaper.
    faults: float


@dataclass(frozen=True)
class Writes:
    dirty_bytes: int  # What one write-back at the end of the period would write. 0 if the kernel cannot tell.
    charged_bytes: int  # The same, unless something synced the trace meanwhile, so that its pages were written again.
    faults: int


def undisturbed(slices: list[Slice]) -> list[Slice]:
    return [one for one in slices if not one.was_disturbed] or slices


def faults_per_thousand(slices: list[Slice]) -> float:
    return 1000 * sum(one.faults for one in slices) / sum(one.operations for one in slices)


def cost_of(name: str, turns: Turns) -> Cost:
    """Compares slices of the same turn, leaving out the turns in which either was disturbed."""
    every_pair = list(zip(turns[name], turns[UNTRACED]))
    pairs = [(one, base) for one, base in every_pair if not (one.was_disturbed or base.was_disturbed)] or every_pair
    added_ns = [one.ns_per_operation - base.ns_per_operation for one, base in pairs]
    return Cost(statistics.median(added_ns), statistics.mean(added_ns), faults_per_thousand(turns[name]))


def bytes_charged_to(player: LoopPlayer) -> int:
    """The kernel adds to this whenever a clean folio becomes dirty, and counts the whole folio."""
    lines = Path(f"/proc/{player.process.pid}/io").read_text().splitlines()
    return int(dict(line.split(": ") for line in lines)["write_bytes"])


@dataclass(frozen=True)
class Bench:
    stage: Stage
    contenders: list[Contender]
    processes: int  # For each contender, one after another, since a process's layout in memory affects its speed.
    seconds: float  # Of turns, for each set of processes.

    @property
    def ours(self) -> list[Contender]:
        return [contender for contender in self.contenders if contender.is_ours]

    def check_that_peers_see_all(self, load: Loop | Perftest) -> None:
        if not load.is_seen_whole(self.stage, Contender("the counting peer", peer(self.stage.build, "count"))):
            raise SystemExit(f"compare.py: the peers miss some calls, requests or completions of {load}")

    def take_turns(self, players: Sequence[Player], turns: Turns) -> None:
        for player in players:
            player.warm_up()
        deadline = time.monotonic() + self.seconds
        while time.monotonic() < deadline:
            for player in players:
                turns[player.contender.name].append(player.play())

    def turns(self, load: Loop | Perftest) -> Turns:
        self.check_that_peers_see_all(load)
        turns: Turns = defaultdict(list)
        for _ in range(self.processes):
            with contextlib.ExitStack() as undo:
                self.take_turns([load.player(self.stage, contender, undo) for contender in self.contenders], turns)
        return turns

    def tails(self, load: Loop) -> dict[str, Tail]:
        self.check_that_peers_see_all(load)
        turns: Turns = defaultdict(list)
        percentiles = defaultdict(list)
        for _ in range(self.processes):
            with contextlib.ExitStack() as undo:
                players = [load.player(self.stage, contender, undo) for contender in self.contenders]
                self.take_turns(players, turns)
                for player in players:
                    percentiles[player.contender.name].append(player.percentile_ns())
        return {
            name: Tail(
                statistics.median(percentiles[name]),
                max(one.longest_call_ns for one in undisturbed(slices)),
                faults_per_thousand(slices),
            )
            for name, slices in turns.items()
        }

    def grow_once(self, load: Loop, contender: Contender) -> Growth:
        with contextlib.ExitStack() as undo:
            player = load.player(self.stage, contender, undo)
            growing = player.fill()
            player.warm_up()
            full = [player.make_traffic() for _ in growing]
            bare = load.player(self.stage, Contender(UNTRACED, None), undo)
            bare.warm_up()
            untraced = [bare.make_traffic() for _ in growing]
        return Growth(
            sum(one.operations for one in growing),
            (sum(one.ns for one in growing) - sum(one.ns for one in untraced)) / 1e6,
            (sum(one.ns for one in growing) - sum(one.ns for one in full)) / 1e6,
            sum(one.faults for one in growing) - sum(one.faults for one in full),
        )

    def growth(self, load: Loop) -> dict[str, Growth]:
        """For each build of ours, the run of median cost."""
        runs: dict[str, list[Growth]] = defaultdict(list)
        for _ in range(2 * self.processes + 1):
            for contender in self.ours:
                runs[contender.name].append(self.grow_once(load, contender))
        return {name: sorted(growths, key=attrgetter("ms"))[len(growths) // 2] for name, growths in runs.items()}

    def written_back(self, load: Loop, period_s: float) -> dict[str, Writes]:
        """For each build of ours, in a period that begins with a write-back of its full trace."""
        with contextlib.ExitStack() as undo:
            players = [load.player(self.stage, contender, undo) for contender in self.ours]
            for player in players:
                player.warm_up()
            pages = {player: DirtyPages(undo.enter_context(open(player.trace() or "")).fileno()) for player in players}
            for dirty in pages.values():
                os.fsync(dirty.descriptor)
            charged_before = {player: bytes_charged_to(player) for player in players}
            faults = dict.fromkeys(players, 0)
            deadline = time.monotonic() + period_s
            while time.monotonic() < deadline:
                for player in players:
                    faults[player] += player.play().faults
                    pages[player].look()
            charged = {player: bytes_charged_to(player) - charged_before[player] for player in players}
        return {one.contender.name: Writes(pages[one].bytes_seen, charged[one], faults[one]) for one in players}

    def start_up_ms(self) -> dict[str, float]:
        """What each contender adds to a process that makes no RDMA call."""
        samples = defaultdict(list)
        for _ in range(25 * self.processes):
            for contender in self.contenders:
                env = environment(contender, self.stage.work / "unused")
                start = time.perf_counter()
                os.waitpid(os.posix_spawn("/bin/true", ["true"], env), 0)
                samples[contender.name].append((time.perf_counter() - start) * 1000)
        untraced = statistics.median(samples.pop(UNTRACED))
        return {name: statistics.median(values) - untraced for name, values in samples.items()}
