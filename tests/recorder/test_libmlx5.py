"""The real libmlx5, on the simulated card."""

import re

import pytest

from harness.mlx5 import ROCE
from harness.viewer import completions, pick

CASES = "ok lkey rkey no-peer small short recv-lkey reconnect rnr full inline unconnected overrun too-big".split()


@pytest.mark.parametrize("api", ["old", "new", "dv"])
@pytest.mark.parametrize("case", CASES)
def test_a_program_behaves_as_untraced_and_its_completions_are_recorded(mlx5, rdmatrace, case, api):
    untraced, traced = mlx5.run("verbs_cases", case, api), mlx5.trace("verbs_cases", case, api)
    assert (traced.behaviour, traced.warnings) == (untraced.behaviour, [])
    printed = [(int(wr_id), text == "success") for wr_id, text in re.findall(r"wr_id (\d+): (.*),", traced.stdout)]
    recorded = completions(rdmatrace.show(traced.traces))
    assert [(wc["wr_id"], wc["status"] == "IBV_WC_SUCCESS") for wc in recorded] == printed


@pytest.mark.parametrize("case", ["ok", "bad-create", "bad-modify", "no-peer"])
def test_a_devx_program_behaves_as_untraced(mlx5, rdmatrace, case):
    untraced, traced = mlx5.run("devx_cases", case), mlx5.trace("devx_cases", case)
    assert (traced.behaviour, traced.warnings) == (untraced.behaviour, [])
    assert pick(rdmatrace.counts(traced.traces), "mlx5dv_init_obj", "mlx5dv_devx_obj_create") == (1, 1)


def test_wr_complete_is_traced_after_libmlx5_rewrites_it(mlx5, rdmatrace):
    expected = "batch 1: EINVAL\nbatch 2: 0\nbatch 3: EINVAL\nbatch 4: 0\n"
    result = mlx5.trace_unchanged("host_mlx5_quirks", "state_changes", stdout=expected, env=ROCE)
    errors = [call["error"] for call in rdmatrace.show("--call", "ibv_wr_complete", result.traces)]
    assert errors == ["EINVAL", None, "EINVAL", None]


def test_an_injection_rule_outlasts_the_rewriting_of_wr_complete(mlx5):
    env = ROCE | {"RDMATRACE_INJECT": "ibv_wr_complete:error=ENOMEM:when=2"}
    assert mlx5.trace("host_error_paths", "batches", env=env).stdout == "1:0 ENOMEM 3:0 "


def test_a_constructor_that_sets_no_errno_still_counts_as_failed(mlx5, rdmatrace):
    result = mlx5.trace_unchanged("host_mlx5_quirks", "bad_port", stdout="ibv_create_ah: EDOM\n", env=ROCE)
    assert pick(rdmatrace.summary(result.traces)["calls"]["ibv_create_ah"], "count", "failed") == (1, 1)


def test_objects_made_through_mlx5dv_are_traced(mlx5, rdmatrace):
    traces = mlx5.trace("verbs_cases", "ok", "dv").traces
    counts = rdmatrace.counts(traces)
    assert pick(counts, "mlx5dv_open_device", "mlx5dv_create_cq", "mlx5dv_create_qp") == (1, 1, 2)
    assert pick(counts, "ibv_post_recv", "ibv_wr_send", "ibv_wr_rdma_write", "ibv_end_poll") == (3, 3, 1, 8)
    assert "not visible" not in rdmatrace.text("summary", traces)


def test_queues_that_the_program_drives_itself_are_said_to_be_hidden(mlx5, rdmatrace):
    result = mlx5.trace_unchanged("host_mlx5_quirks", "own_queues", stdout="stride 64\n", env=ROCE)
    assert "not visible" in rdmatrace.text("summary", result.traces)


def test_a_system_call_that_keeps_failing_is_recorded_twice_with_a_count(mlx5, rdmatrace):
    result = mlx5.trace("host_mlx5_quirks", "deregister_unmapped", env=ROCE | {"RDMAV_FORK_SAFE": 1})
    assert result.behaviour == (0, "", [])
    times = [call.get("times", 1) for call in rdmatrace.show(result.traces) if call["call"] == "madvise"]
    assert times == [1, 1000]
    assert rdmatrace.summary(result.traces)["failed_system_calls"]["madvise"] == 1001


def test_a_probe_for_dma_buf_leaves_a_run_healthy(mlx5, rdmatrace, home):
    def record(fd):
        earlier = set(home.glob("*/*"))
        env = ROCE | {"RDMATRACE_DIR": None, "RDMATRACE_INJECT": "ibv_reg_dmabuf_mr:error=EBADF"}
        assert mlx5.trace("host_mlx5_quirks", "dmabuf_probe", fd, env=env).status == 0
        return set(home.glob("*/*")) - earlier

    failed = record(77)
    record(-1)
    rdmatrace.text("clean", "--budget", "512K", "--min-free", "0")
    assert set(home.glob("*/*")) == failed


def test_memory_that_is_not_the_hosts_is_marked(mlx5, rdmatrace):
    result = mlx5.trace("host_mlx5_quirks", "kinds_of_memory", env=ROCE | {"FAKE_MLX5_PEER_MEMORY": 1})
    assert result.behaviour == (0, "", [])
    calls = rdmatrace.show(result.traces)
    marked = [call["args"]["length"] for call in calls if call.get("memory", {}).get("device_memory")]
    assert marked == [1000]
    descriptors = [call["memory"]["dmabuf"] for call in calls if call["call"] == "ibv_reg_dmabuf_mr"]
    assert descriptors == [{"is_open": 1, "exporter": "", "size": 0}, {"is_open": 0, "exporter": "", "size": 0}]
