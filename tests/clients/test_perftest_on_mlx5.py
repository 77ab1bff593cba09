"""perftest with the real libmlx5, on the simulated card."""

import re

import pytest

from harness.build import VIEWER, built
from harness.mlx5 import ROCE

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
    assert summary["calls"][call] == {"count": posts, "failed": 0}
    assert summary["failed_completions"] == {}
