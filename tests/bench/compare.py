"""Measures what rdmatrace adds to a verbs call, beside other ways of tracing.

Most loads run on a device that does no work, and two on the real libmlx5 over the simulated card.
The contenders take turns, so that a slow spell of the machine hits them alike, and each figure is a median.
"""

import argparse
import contextlib
import os
import platform
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Contender:
    name: str
    preload: Path | None
    rounds: int  # Fewer for the slow ones. rdmatrace gets enough to fill its file and overwrite it.


@dataclass(frozen=True)
class Load:
    title: str
    name: str
    threads: int = 1
    batch: int = 1
    most_rounds: int = 10_000_000
    on_mlx5: bool = False


LOADS = [
    Load("post and poll", "post-poll"),
    Load("post and poll, 2 threads", "post-poll", threads=2),
    Load("empty poll", "empty-poll"),
    Load("receives", "receives"),
    Load("1,000 QPs", "many-qps"),
    Load("chains of 16", "chains", batch=16),
    Load("ibv_wr_* and extended CQ", "extended"),
    Load("the same, batches of 16", "extended-batches", batch=16),
    Load("ibv_qp_to_qp_ex", "conversions"),
    Load("a trace that still grows", "post-poll", most_rounds=300_000),
    Load("libmlx5: post and poll", "post-poll", most_rounds=100_000, on_mlx5=True),
    Load("libmlx5: ibv_wr_*", "extended", most_rounds=100_000, on_mlx5=True),
]
TAIL = Load("post and poll", "tail")
UNTRACED, CLOCK, RDMATRACE, LTTNG = "untraced", "one clock read", "rdmatrace", "LTTng-UST"

Figures = dict[str, float]  # By contender.


@contextlib.contextmanager
def lttng_session(work: Path) -> Iterator[None]:
    """A snapshot session, which is LTTng's own flight recorder and its cheapest mode."""
    env = {**os.environ, "LTTNG_HOME": str(work)}
    session = f"rdmatrace-bench-{os.getpid()}"

    def lttng(*args: str, check: bool = True) -> int:
        command = ["lttng", "--no-sessiond", "--quiet", *args]
        return subprocess.run(command, env=env, check=check, stderr=None if check else subprocess.DEVNULL).returncode

    with contextlib.ExitStack() as undo:
        daemon = undo.enter_context(subprocess.Popen(["lttng-sessiond", "--no-kernel", "--quiet"], env=env))
        undo.callback(daemon.terminate)
        deadline = time.monotonic() + 10
        while lttng("list", check=False) != 0 and time.monotonic() < deadline:
            time.sleep(0.1)
        lttng("create", session, "--snapshot", f"--output={work / 'lttng'}")
        undo.callback(lttng, "destroy", session)
        lttng("enable-channel", "--userspace", f"--session={session}", "--subbuf-size=4M", "--num-subbuf=8", "ring")
        lttng("enable-event", "--userspace", f"--session={session}", "--channel=ring", "verbs:*")
        lttng("start", session)
        yield


class Bench:
    def __init__(self, build: Path, work: Path, quick: bool) -> None:
        folder = build / "tests/bench"
        self.hot_loop = folder / "bench_hot_loop"
        self.mlx5_loop = [str(build / "tests/bin/with-mlx5"), str(folder / "bench_mlx5_loop")]
        self.work = work
        self.repeats, self.scale = (1, 100) if quick else (5, 1)
        self.contenders = [
            Contender(UNTRACED, None, 10_000_000),
            Contender("bare shim", folder / "libpeer_bare.so", 10_000_000),
            Contender(CLOCK, folder / "libpeer_clock.so", 5_000_000),
            Contender(RDMATRACE, build / "lib/librdmatrace.so", 10_000_000),
            Contender(LTTNG, folder / "libpeer_lttng.so", 1_000_000),
            Contender("printf shim", folder / "libpeer_printf.so", 500_000),
        ]
        for contender in self.contenders:
            # The loader would only complain, and the figure would be that of no tracer.
            if contender.preload and not contender.preload.exists():
                raise SystemExit(f"compare.py: {contender.preload} is not built; run ./dev bench")

    def environment(self, contender: Contender) -> dict[str, str]:
        return {
            "LD_PRELOAD": str(contender.preload or ""),
            "LTTNG_HOME": str(self.work),
            "RDMATRACE_DIR": str(self.work / "out"),
            "BENCH_LOG": str(self.work / "out/log"),
        }

    def play(self, contender: Contender, load: Load) -> list[float]:
        out = self.work / "out"
        out.mkdir()
        rounds = min(contender.rounds, load.most_rounds) // load.batch // self.scale
        command = [
            *(self.mlx5_loop if load.on_mlx5 else [str(self.hot_loop)]),
            load.name,
            str(rounds),
            str(load.threads),
        ]
        env = self.environment(contender)
        if load.on_mlx5:  # A small trace, which these few rounds fill and overwrite.
            env |= {"PATH": os.defpath, "RDMATRACE_SIZE": "1M"}
        printed = subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE).stdout
        if contender.name == RDMATRACE and not any(out.glob("*.rdmatrace")):
            raise SystemExit("compare.py: rdmatrace recorded nothing")
        shutil.rmtree(out)
        return [float(word) for word in printed.split()]

    def start_up_ms(self, contender: Contender) -> list[float]:
        start = time.perf_counter()
        os.waitpid(os.posix_spawn("/bin/true", ["true"], self.environment(contender)), 0)
        return [(time.perf_counter() - start) * 1000]

    def medians(self, measure: Callable[[Contender], list[float]], repeats: int) -> list[Figures]:
        """The median of each of the values that `measure` returns."""
        samples: dict[str, list[list[float]]] = defaultdict(list)
        for _ in range(repeats):
            for contender in self.contenders:
                samples[contender.name].append(measure(contender))
        return [
            {name: statistics.median(run[i] for run in runs) for name, runs in samples.items()}
            for i in range(len(samples[UNTRACED][0]))
        ]

    def measure(self, load: Load) -> list[Figures]:
        return self.medians(lambda contender: self.play(contender, load), self.repeats)


def added(figures: Figures) -> Figures:
    return {name: value - figures[UNTRACED] for name, value in figures.items() if name != UNTRACED}


def print_row(title: str, cells: list[str]) -> None:
    print(f"{title:<26}" + "".join(f"{cell:>16}" for cell in cells), flush=True)


def ratio(top: float, bottom: float) -> str:
    return f"{top / bottom:.1f}x" if min(top, bottom) >= 2 else "-"


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    return f"{model}, {os.cpu_count()} cores, Linux {platform.release()}"


def report(bench: Bench) -> None:
    names = [contender.name for contender in bench.contenders]
    print(describe_machine())
    print("\nNanoseconds added to each request posted, completion polled or empty poll")
    print_row("", names[1:] + ["LTTng / ours", "ours / clock"])
    for load in LOADS:
        cost = added(bench.measure(load)[0])
        ratios = [ratio(cost[LTTNG], cost[RDMATRACE]), ratio(cost[RDMATRACE], cost[CLOCK])]
        print_row(load.title, [f"{value:.1f}" for value in cost.values()] + ratios)

    print("\nNanoseconds for one whole call of post and poll, with the clock read that times it")
    print_row("", names)
    for title, figures in zip(["99.9th percentile", "maximum"], bench.measure(TAIL)):
        print_row(title, [f"{value:,.0f}" for value in figures.values()])

    print("\nMilliseconds added to a process that makes no RDMA call")
    print_row("", names[1:])
    start_up = added(bench.medians(bench.start_up_ms, 40 * bench.repeats)[0])
    print_row("start and exit", [f"{value:.2f}" for value in start_up.values()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("--quick", action="store_true", help="only show that it runs; the figures mean little")
    args = parser.parse_args()
    # Where traces go by default, so that write-back to the same disk is part of the cost.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as work:
        bench = Bench(args.build.resolve(), Path(work), args.quick)
        with lttng_session(Path(work)):
            report(bench)


if __name__ == "__main__":
    main()
