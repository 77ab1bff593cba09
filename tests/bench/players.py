"""A player is one live process under one contender. It runs only while it is asked for a slice."""

import abc
import contextlib
import os
import shutil
import struct
import subprocess
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from contenders import Contender, environment

SLICE_S = 0.003
MOST_SECONDS_TO_FILL = 30
LOSS_OFFSET = 256  # Of FileHeader::loss, which begins with the count of overwritten chunks of traffic.


@dataclass(frozen=True)
class Stage:
    """Where players run."""

    build: Path
    work: Path
    other_cpus: set[int]  # All but the one on which this process and the players are pinned.


@dataclass(frozen=True)
class Slice:
    ns: float
    operations: int
    faults: int
    was_disturbed: bool = False  # By another task, which took a processor away.
    longest_call_ns: float = 0

    @property
    def ns_per_operation(self) -> float:
        return self.ns / self.operations


class Player(abc.ABC):
    def __init__(self, stage: Stage, contender: Contender, undo: contextlib.ExitStack) -> None:
        """`undo` ends the process and removes its files."""
        self.stage = stage
        self.contender = contender
        self.undo = undo
        self.folder = Path(tempfile.mkdtemp(dir=stage.work))
        undo.callback(shutil.rmtree, self.folder)

    def environment(self) -> dict[str, str]:
        """With a copy of the preload, since the pages that hold a file can add half to the cost of all who load it."""
        preload = self.contender.preload
        copy = Path(shutil.copy(preload, self.folder)) if preload else None
        return environment(replace(self.contender, preload=copy), self.folder)

    @abc.abstractmethod
    def play(self) -> Slice:
        """Plays the load for about SLICE_S."""

    def make_traffic(self) -> Slice:
        """Posts and polls at full speed, whatever the load is."""
        return self.play()

    def fill(self) -> list[Slice]:
        """Makes traffic until the trace's header says that some has been overwritten."""
        slices = []
        deadline = time.monotonic() + MOST_SECONDS_TO_FILL
        while not self.is_full():
            slices.append(self.make_traffic())
            if time.monotonic() > deadline:
                raise SystemExit(f"compare.py: the trace of {self.contender.name} does not fill")
        return slices

    def warm_up(self) -> None:
        """Fills the trace, if there is one, and then lets the contender touch all the memory that it will use."""
        if self.contender.is_ours:
            self.fill()
        operations = 0
        while operations < self.contender.warm_up_operations:
            operations += self.make_traffic().operations

    def trace(self) -> Path | None:
        return next(self.folder.glob("*.rdmatrace"), None)

    def is_full(self) -> bool:
        if not (trace := self.trace()):
            return False
        with trace.open("rb", buffering=0) as file:
            return any(os.pread(file.fileno(), struct.calcsize("Q"), LOSS_OFFSET))

    def counts(self) -> list[int]:
        """The calls, requests and completions that peer_count.c saw in a process that has exited."""
        return [int(word) for word in (self.folder / "log").read_text().split()]

    def on_card(self, env: dict[str, str]) -> dict[str, str]:
        """Adds what with-mlx5 would add, for a card of this player's own, with no shell between us and the process."""
        command = [str(self.stage.build / "tests/bin/with-mlx5"), "env"]
        printed = subprocess.check_output(command, env={"PATH": os.defpath, "FAKE_MLX5_DIR": str(self.folder)})
        added = dict(line.split("=", 1) for line in printed.decode().splitlines())
        return env | added | {"LD_PRELOAD": f"{env.get('LD_PRELOAD', '')}:{added['LD_PRELOAD']}"}

    def start(self, command: list[str], env: dict[str, str]) -> "subprocess.Popen[str]":
        process = subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.undo.enter_context(process)
        self.undo.callback(process.kill)
        return process


@dataclass(frozen=True)
class Loop:
    """A load that hot_loop.c or mlx5_loop.c plays."""

    kind: str  # The program's argument.
    play: str = "post-poll"
    on_mlx5: bool = False
    batch: int = 1  # Requests or completions in a call; 0 if the load has neither.

    def player(self, stage: Stage, contender: Contender, undo: contextlib.ExitStack) -> "LoopPlayer":
        return LoopPlayer(stage, contender, undo, self)

    def is_seen_whole(self, stage: Stage, counter: Contender) -> bool:
        with contextlib.ExitStack() as undo:
            player = self.player(stage, counter, undo)
            operations = player.play_rounds(self.play, 10).operations if self.batch else 0
            player.process.communicate()
            calls, requests, completions = player.counts()
        return calls * self.batch == 2 * requests == 2 * completions == operations


class LoopPlayer(Player):
    """turns.h describes the other side."""

    def __init__(self, stage: Stage, contender: Contender, undo: contextlib.ExitStack, load: Loop) -> None:
        super().__init__(stage, contender, undo)
        self.load = load
        self.rounds = 1  # In a slice.
        env = self.environment()
        if load.on_mlx5:
            env = self.on_card(env) | {"FAKE_MLX5_PARKED": "1"}
        program = stage.build / "tests/bench" / ("bench_mlx5_loop" if load.on_mlx5 else "bench_hot_loop")
        self.process = self.start([str(program), load.kind], env)
        # Or it would take the processor as soon as it is asked, and have to give it back in the middle of its slice.
        os.sched_setscheduler(self.process.pid, os.SCHED_BATCH, os.sched_param(0))

    def ask(self, play: str, rounds: int) -> list[int]:
        assert self.process.stdin and self.process.stdout
        os.write(self.process.stdin.fileno(), f"{play} {rounds}\n".encode())
        if not (answer := self.process.stdout.readline()):
            raise SystemExit(f"compare.py: under {self.contender.name}, the loop gave status {self.process.wait()}")
        return [int(word) for word in answer.split()]

    def play_rounds(self, play: str, rounds: int) -> Slice:
        _, ns, operations, faults, preemptions, longest_ns = self.ask(play, rounds)
        return Slice(ns, operations, faults, preemptions > 0, longest_ns)

    def seconds_for(self, play: str, rounds: int) -> float:
        return self.ask(play, rounds)[0] / 1e9

    def rounds_in_a_slice(self, play: str) -> int:
        rounds = 1
        while (seconds := min(self.seconds_for(play, rounds) for _ in range(3))) < SLICE_S / 4:
            rounds *= 2
        return max(1, round(rounds * SLICE_S / seconds))

    def warm_up(self) -> None:
        super().warm_up()
        self.rounds = self.rounds_in_a_slice(self.load.play)

    def make_traffic(self) -> Slice:
        return self.play_rounds("post-poll", 200 if self.load.on_mlx5 else 12_800)

    def play(self) -> Slice:
        return self.play_rounds(self.load.play, self.rounds)

    def percentile_ns(self) -> int:
        return self.ask("percentile", 0)[0]
