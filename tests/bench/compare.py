"""Measures what rdmatrace adds to a verbs call, beside other ways of tracing.

Each contender is a live process. They take turns on one processor, in slices of about 3 ms, and a figure is the median
of what a slice took over the untraced slice of the same turn. Slices that another task disturbed are left out.
rdmatrace has its default settings and a full trace.
"""

import argparse
import contextlib
import fnmatch
import os
import platform
import statistics
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import contenders
from contenders import LTTNG, RDMATRACE, UNTRACED
from measure import Bench, Turns, cost_of, undisturbed
from perftest import Perftest
from players import Loop, Stage


@dataclass(frozen=True)
class Row:
    name: str
    load: Loop | Perftest
    target: int | None = None  # The least that LTTng-UST's added time over ours should be.
    more_processes: int = 1  # So many times as many share the row's time.


# Which lines the other work pushes out of the caches depends on the pages that a process happens to get. That moves
# one process's time by a quarter of all that rdmatrace adds, so a median needs many.
COLD_PROCESSES = 5
# With more of its slices disturbed than this, a row gets no verdict.
MOST_DISTURBED = 0.75

# The loads named mlx5-* and perftest-* run the real libmlx5, and the others a device that does no work. Those named
# *wr* use ibv_wr_*, and an extended CQ too except in perftest.
COSTS = [
    Row("post-poll", Loop("classic"), 10),
    Row("two-threads", Loop("two-threads")),
    Row("empty-poll", Loop("classic", "empty-poll", batch=0)),
    Row("receives", Loop("classic", "receives"), 10),
    Row("1000-qps", Loop("many-qps"), 10),
    Row("chains", Loop("classic", "chains", batch=16), 14),
    Row("wr", Loop("extended"), 10),
    Row("wr-batches", Loop("extended", "batches", batch=16), 14),
    Row("qp-to-qp-ex", Loop("extended", "conversions", batch=0)),
    Row("mlx5", Loop("classic", on_mlx5=True), 10),
    Row("mlx5-wr", Loop("extended", on_mlx5=True), 10),
    Row("mlx5-cold", Loop("classic", "cold", on_mlx5=True), 5, COLD_PROCESSES),
    Row("mlx5-cold-wr", Loop("extended", "cold", on_mlx5=True), 5, COLD_PROCESSES),
    Row("perftest", Perftest(("--use_old_post_send",)), 7),
    Row("perftest-wr", Perftest(), 7),
]
TAILS = {"tail": Loop("classic", "timed"), "tail-mlx5": Loop("classic", "timed", on_mlx5=True)}
GROWTHS = {"growth": Loop("classic"), "growth-wr": Loop("extended")}
ROW_NAMES = [*(row.name for row in COSTS), *TAILS, *GROWTHS, "write-back", "start-up"]

WRITE_BACK_PERIOD_S = 30  # The kernel's default for vm.dirty_expire_centisecs.
MOST_GIB_AN_HOUR = 0.6


def print_row(title: str, cells: list[str], note: str = "") -> None:
    print(f"{title:<24}{''.join(f'{cell:>12}' for cell in cells)}  {note}".rstrip(), flush=True)


def verdict(target: str, is_met: bool) -> str:
    return f"{target}: {'met' if is_met else 'MISSED'}"


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    return f"{model}, {os.cpu_count()} cores, Linux {platform.release()}"


def print_cost(bench: Bench, row: Row, turns: Turns) -> None:
    cells = [f"{statistics.median(one.ns_per_operation for one in undisturbed(turns[UNTRACED])):.1f}"]
    for contender in bench.contenders[1:]:
        cost = cost_of(contender.name, turns)
        cells.append(f"{cost.median_ns:+.1f}")
        if contender.is_ours:
            cells += [f"{cost.mean_ns:+.1f}", f"{cost.faults_per_thousand:.3f}"]
    slices = [one for name in turns for one in turns[name]]
    disturbed = sum(one.was_disturbed for one in slices) / len(slices)
    notes = []
    if LTTNG in turns and (lttng_ns := cost_of(LTTNG, turns).median_ns) > 10:  # It records nothing in some loads.
        ours_ns = cost_of(RDMATRACE, turns).median_ns
        cells.append(f"{lttng_ns / ours_ns:.1f}" if ours_ns > 0 else "-")
        if ours_ns <= 0 or disturbed > MOST_DISTURBED:
            notes.append("too noisy to tell")
        elif row.target:
            notes.append(verdict(f"at least {row.target}", lttng_ns / ours_ns >= row.target))
    if disturbed > 0.25:
        notes.append(f"({disturbed:.0%} of the slices were disturbed)")
    print_row(row.name, cells, " ".join(notes))


def report_costs(bench: Bench, rows: list[Row]) -> None:
    print("\nNanoseconds for each request posted, completion polled or empty poll; in perftest, for each request.")
    print("Each is a median. Beside ours stand the mean, and the page faults in 1,000 operations.")
    titles = []
    for contender in bench.contenders:
        titles += [contender.name, "mean", "faults"] if contender.is_ours else [contender.name]
    print_row("", titles + ["LTTng/ours"] * (LTTNG in titles))
    for row in rows:
        processes, seconds = bench.processes * row.more_processes, bench.seconds / row.more_processes
        print_cost(bench, row, replace(bench, processes=processes, seconds=seconds).turns(row.load))


def report_tails(bench: Bench, names: list[str]) -> None:
    print("\nNanoseconds for one whole call of post and poll, with the clock read that times it")
    print_row("", [contender.name for contender in bench.contenders])
    for name in names:
        tails = bench.tails(TAILS[name])
        note = ""
        if LTTNG in tails:
            note = verdict(f"below {LTTNG}", tails[RDMATRACE].percentile_ns < tails[LTTNG].percentile_ns)
        print_row(f"{name}: 99.9%", [f"{tail.percentile_ns:,.0f}" for tail in tails.values()], note)
        print_row("  maximum", [f"{tail.longest_ns:,.0f}" for tail in tails.values()])
        print_row("  faults per 1,000", [f"{tail.faults_per_thousand:.3f}" for tail in tails.values()])


def report_growth(bench: Bench, names: list[str]) -> None:
    print("\nGrowing a trace to its cap: the milliseconds added in all, and those that a full trace would not add")
    print_row("", ["operations", "in all", "one-time", "faults"])
    for name in names:
        growths = bench.growth(GROWTHS[name])
        for build, growth in growths.items():
            cells = [f"{growth.operations:,}", f"{growth.ms:.1f}", f"{growth.one_time_ms:.1f}", f"{growth.faults:,}"]
            note = verdict(f"{RDMATRACE} costs no more", growths[RDMATRACE].ms <= growth.ms)
            print_row(f"{name}: {build}", cells, note if build != RDMATRACE else "")


def report_write_back(bench: Bench, period_s: float) -> None:
    print(f"\nWhat a busy process makes the kernel write, in the {period_s} s after its full trace was written back")
    print_row("", ["MiB dirty", "write_bytes", "faults", "GiB an hour"])
    for build, writes in bench.written_back(Loop("classic"), period_s).items():
        size = writes.dirty_bytes or writes.charged_bytes
        hourly = size / 2**30 * 3600 / WRITE_BACK_PERIOD_S
        note = verdict(f"at most {MOST_GIB_AN_HOUR}", hourly <= MOST_GIB_AN_HOUR)
        if size == 0:
            note = f"(the kernel counts no writes to {bench.stage.work.parent})"
        elif writes.charged_bytes > 1.1 * size:
            note += " (something synced the trace meanwhile, which adds to write_bytes and the faults)"
        mib = [f"{count / 2**20:.1f}" for count in (writes.dirty_bytes, writes.charged_bytes)]
        print_row(f"write-back: {build}", [*mib, f"{writes.faults:,}", f"{hourly:.2f}"], note)


def report_start_up(bench: Bench) -> None:
    print("\nMilliseconds added to a process that makes no RDMA call")
    added = bench.start_up_ms()
    print_row("", list(added))
    print_row("start-up", [f"{value:.2f}" for value in added.values()])


def report(bench: Bench, names: set[str], is_quick: bool) -> None:
    print(describe_machine())
    for contender in bench.ours[1:]:
        print(f"{contender.name} is {contender.preload}")
    if rows := [row for row in COSTS if row.name in names]:
        report_costs(bench, rows)
    if tails := [name for name in TAILS if name in names]:
        report_tails(bench, tails)
    if growths := [name for name in GROWTHS if name in names]:
        report_growth(bench, growths)
    if "write-back" in names:
        report_write_back(bench, 1 if is_quick else WRITE_BACK_PERIOD_S)
    if "start-up" in names:
        report_start_up(bench)


def rows_matching(patterns: str) -> set[str]:
    names = set()
    for pattern in patterns.split(","):
        if not (matches := fnmatch.filter(ROW_NAMES, pattern)):
            raise argparse.ArgumentTypeError(f"no row is named {pattern}")
        names.update(matches)
    return names


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"The rows are {', '.join(ROW_NAMES)}.")
    add = parser.add_argument
    add("build", type=Path, help="the build folder")
    add("--rows", type=rows_matching, default="*", metavar="NAME,...", help="only these rows; * is a wildcard")
    add("--peers", choices=["all", "lttng", "none"], default="all", help="the other tracers to run (all)")
    add("--also", type=Path, action="append", default=[], metavar="LIBRARY", help="another build of librdmatrace.so")
    add("--processes", type=int, default=6, help="how many times each contender is started for a row (6)")
    add("--seconds", type=float, default=0.75, help="how long the contenders take turns each time (0.75)")
    add("--quick", action="store_true", help="only show that it runs; the figures mean little")
    args = parser.parse_args()
    if args.processes < 1 or args.seconds < 0.01:
        parser.error("--processes must be at least 1, and --seconds at least 0.01")
    return args


def main() -> None:
    args = parse_arguments()
    build = args.build.resolve()
    chosen = contenders.choose(build, args.peers, args.also)
    cpus = os.sched_getaffinity(0)
    with contextlib.ExitStack() as undo:
        # Where traces go by default, so that write-back to the same disk is part of the cost.
        work = Path(undo.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        if args.peers != "none":
            undo.enter_context(contenders.lttng_session(work))
        os.sched_setaffinity(0, {max(cpus)})  # The players inherit it.
        stage = Stage(build, work, cpus - {max(cpus)} or cpus)
        processes, seconds = (1, 0.05) if args.quick else (args.processes, args.seconds)
        report(Bench(stage, chosen, processes, seconds), args.rows, args.quick)


if __name__ == "__main__":
    main()
