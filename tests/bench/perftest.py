"""The real ib_write_bw as a player, on the real libmlx5.

Its client is traced, and is stopped and continued by signals. The card's thread runs on another processor and skips
DMA, so the client posts as fast as it can, and the card counts the requests.
"""

import contextlib
import functools
import os
import signal
import socket
import struct
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from contenders import Contender
from players import SLICE_S, Player, Slice, Stage

QUEUE_DEPTH = 1024
REQUESTS_PER_COMPLETION = 100
MOST_REQUESTS = 100_000_000  # That perftest allows. It is far more than the slices use.
SETTLING_S = 0.0003  # For both threads to be running again.
MOST_WAIT_NS = 40_000  # About the time in which an untraced client fills its queue.
LISTENING = "0A"


@dataclass(frozen=True)
class Perftest:
    options: tuple[str, ...] = ()

    def player(self, stage: Stage, contender: Contender, undo: contextlib.ExitStack) -> "PerftestPlayer":
        player = PerftestPlayer(stage, contender, undo, self, MOST_REQUESTS)
        player.hold_once_it_posts()
        return player

    def is_seen_whole(self, stage: Stage, counter: Contender) -> bool:
        wanted = 100 * REQUESTS_PER_COMPLETION
        with contextlib.ExitStack() as undo:
            player = PerftestPlayer(stage, counter, undo, self, wanted)
            player.client.communicate(timeout=60)
            calls, requests, completions = player.counts()
            finished = player.meter()[0]
        return calls > requests == completions * REQUESTS_PER_COMPLETION == finished == wanted


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    sockets = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()]
    return any(fields[1].endswith(f":{port:04X}") and fields[3] == LISTENING for fields in sockets)


def scheduler_times(tid: int) -> list[int]:
    """The nanoseconds for which a thread has run, and those for which it has waited for a processor."""
    return [int(word) for word in Path(f"/proc/{tid}/schedstat").read_text().split()[:2]]


def wait_until(condition: Callable[[], bool], failure: str) -> None:
    deadline = time.monotonic() + 20
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"compare.py: {failure}")
        time.sleep(0.002)


class PerftestPlayer(Player):
    def __init__(
        self, stage: Stage, contender: Contender, undo: contextlib.ExitStack, load: Perftest, requests: int
    ) -> None:
        super().__init__(stage, contender, undo)
        port = free_port()
        command = f"ib_write_bw -F -N -s 64 -t {QUEUE_DEPTH} -Q {REQUESTS_PER_COMPLETION} -n {requests} -p {port}"
        words = [*command.split(), *load.options]
        self.server = self.start(words, self.on_card({}))
        wait_until(lambda: is_listening(port), "the server of ib_write_bw does not listen")
        env = self.on_card(self.environment()) | {"FAKE_MLX5_NO_DMA": str(REQUESTS_PER_COMPLETION)}
        self.client = self.start([*words, "127.0.0.1"], env)

    def meter(self) -> tuple[int, ...]:
        """The requests that the card has finished, and its passes that found any."""
        with contextlib.suppress(FileNotFoundError, struct.error):
            return struct.unpack("2Q", (self.folder / "meter").read_bytes())
        return 0, 0

    def faults(self) -> int:
        fields = Path(f"/proc/{self.client.pid}/stat").read_text().rpartition(")")[2].split()
        return int(fields[7]) + int(fields[9])

    @functools.cached_property
    def card_thread(self) -> int:
        threads = Path(f"/proc/{self.client.pid}/task").iterdir()
        return next(int(thread.name) for thread in threads if (thread / "comm").read_text() == "card\n")

    def ns_run(self) -> int:
        """By the thread that posts. It is exact, since that thread has just had to give its processor to us."""
        return scheduler_times(self.client.pid)[0]

    def ns_that_the_card_waited(self) -> int:
        return scheduler_times(self.card_thread)[1]

    def hold_client(self) -> None:
        self.client.send_signal(signal.SIGSTOP)
        if self.client.poll() is not None or not os.WIFSTOPPED(os.waitpid(self.client.pid, os.WUNTRACED)[1]):
            raise SystemExit(f"compare.py: ib_write_bw has ended under {self.contender.name}")

    def hold_once_it_posts(self) -> None:
        wait_until(lambda: self.meter()[0] > 0, f"ib_write_bw posts nothing under {self.contender.name}")
        self.hold_client()
        self.server.send_signal(signal.SIGSTOP)  # It has no part in a write, but its card's thread would keep waking.
        os.sched_setaffinity(self.card_thread, self.stage.other_cpus)

    def play(self) -> Slice:
        """An operation is a request. The slice is disturbed if the card was held up, or did not keep up."""
        faults = self.faults()
        self.client.send_signal(signal.SIGCONT)
        time.sleep(SETTLING_S)
        waited_ns = self.ns_that_the_card_waited()
        (first_request, first_pass), start_ns = self.meter(), self.ns_run()
        time.sleep(SLICE_S)
        while (last := self.meter())[0] == first_request and self.client.poll() is None:
            time.sleep(SLICE_S)
        ns = self.ns_run() - start_ns
        self.hold_client()
        requests, passes = last[0] - first_request, last[1] - first_pass
        was_held_up = self.ns_that_the_card_waited() - waited_ns > MOST_WAIT_NS
        return Slice(ns, requests, self.faults() - faults, was_held_up or requests > passes * QUEUE_DEPTH / 2)
