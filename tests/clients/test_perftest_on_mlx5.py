"""perftest with the real libmlx5, on the simulated card."""

import re

import pytest

from harness.build import VIEWER, built
from harness.mlx5 import ROCE
from harness.viewer import pick

ITERATIONS = 100


@pytest.mark.parametrize(
    "test, options, link, call, posts",
    [
        ("write_bw", [], {}, "ibv_wr_rdma_write", ITERATIONS),
        ("write_bw", ["--use_old_post_send", "-x", 3], ROCE, "ibv_post_send", ITERATIONS),
        ("send_bw", [], {}, "ibv_wr_send", ITERATIONS),
        ("send_bw", ["-c", "UD", "-s", 512, "-x", 3], ROCE, "ibv_wr_set_ud_addr", ITERATIONS),
        ("read_bw", ["-q", 2], {}, "ibv_wr_rdma_read", 2 * ITERATIONS),
        ("atomic_bw", [], {}, "ibv_wr_atomic_fetch_add", ITERATIONS),
        ("write_lat", [], {}, "ibv_wr_rdma_write", 2 * ITERATIONS),
        ("read_lat", ["-e"], {}, "ibv_wr_rdma_read", ITERATIONS),
    ],
)
def test_it_runs_as_untraced_and_every_request_is_counted(mlx5, check_readable, test, options, link, call, posts):
    command = [f"/usr/bin/ib_{test}", "-F", "-n", ITERATIONS, *options]
    traces = mlx5.new_folder()
    for tracer in ([], [built(VIEWER), "run", "--quiet", "-o", traces, "--"]):
        server, client = mlx5.pair(*tracer, *command, env=link)
        assert (server.status, client.status) == (0, 0), server.output + client.output
        assert re.search(rf"\n \d+ +{posts if test == 'read_bw' else ITERATIONS} ", client.stdout), client.stdout
        assert server.warnings + client.warnings == []
    summary = check_readable(traces, processes=2)
    assert pick(summary["calls"][call], "count", "failed") == (posts, 0)
    assert summary["failed_completions"] == {}


def run_pair(mlx5, test, *options, env=None):
    """Returns the client's output, and the traces of both ends."""
    traces = mlx5.new_folder()
    server, client = mlx5.pair(built(VIEWER), "run", "-q", "-o", traces, f"/usr/bin/ib_{test}", "-F", *options, env=env)
    assert (server.status, client.status) == (0, 0), server.output + client.output
    return client.stdout, traces


@pytest.mark.parametrize("size", ["64M", "256K"], ids=["whole", "wrapped"])
@pytest.mark.parametrize("test", ["write_bw", "read_bw", "send_bw"])
def test_both_ends_give_the_rate_that_perftest_gives(mlx5, rdmatrace, test, size):
    stdout, traces = run_pair(mlx5, test, "-n", 20_000, "-s", 16384, "--noPeak", env={"RDMATRACE_SIZE": size})
    mib_per_second = float(re.search(r"\n 16384 +20000 +\S+ +(\S+)", stdout)[1])
    rates = [qp["bytes_per_second"] / 2**20 for qp in rdmatrace.summary(traces)["qps"]]
    assert rates == pytest.approx([mib_per_second] * 2, rel=0.05)


def test_diff_leads_with_a_smaller_path_mtu(mlx5, rdmatrace):
    (_, good), (_, bad) = (run_pair(mlx5, "write_bw", "-n", 200, *mtu) for mtu in ([], ["-m", 256]))
    first_lines = "".join(rdmatrace.text("diff", good, bad).splitlines()[:3])
    assert "path_mtu" in first_lines and "256" in first_lines
    assert "small-path-mtu" in [finding["rule"] for finding in rdmatrace.findings("--advice", bad)]
