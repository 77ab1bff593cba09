"""`diagnose --saw` with lines as NCCL, UCX, libfabric, Open MPI, SPDK, the test programs and launchers print them."""

from datetime import datetime

import pytest

from expectations import recording_of
from findings import assert_mentions
from harness import nccl
from harness.viewer import pick
from recording import Run

CAUSE, CONSEQUENCE, LIKELY_CONSEQUENCE = (True, False), (False, False), (False, True)


def ask(rdmatrace, line, traces):
    return rdmatrace.diagnose("--saw", line, traces)["saw"]


# The case, the line, the rule of the finding, the line's part in it, and what the answer must name.
LINES = [
    ("rtr_without_grh", "Failed to modify QP to RTR", "grh-required", CAUSE, "ibv_modify_qp, EINVAL"),
    ("rtr_without_grh", " Unable to Connect the HCA's through the link", "grh-required", CAUSE, "ibv_modify_qp"),
    ("rtr_without_grh", "Call to ibv_modify_qp failed with 22 Invalid argument", "grh-required", CAUSE, "EINVAL"),
    (
        "cq_too_big",
        "libfabric:{pid}:1700000000::verbs:cq:vrb_cq_open():588<warn> Unable to create verbs CQ",
        "limit-exceeded",
        CAUSE,
        "ibv_create_cq, 32767",
    ),
    ("cq_too_big", "completion queue creation failed", "limit-exceeded", CAUSE, "ibv_create_cq"),
    ("cq_too_big", "PML cm cannot be selected", "limit-exceeded", LIKELY_CONSEQUENCE, "ibv_create_cq, 32767"),
    ("memlock", "Couldn't register MR", "memlock-limit", CAUSE, "ibv_reg_mr, ENOMEM"),
    ("memlock", "ibv_reg_mr(address=0x7f00) failed: Cannot allocate memory", "memlock-limit", CAUSE, "ENOMEM"),
    (
        "memlock",
        "[lab:{pid} :0] UCX ERROR Failed to allocate memory pool (name=rc_recv_desc) chunk: Input/output error",
        "memlock-limit",
        LIKELY_CONSEQUENCE,
        "EIO, ibv_reg_mr",
    ),
    ("peer_not_ready", "Failed status 12: wr_id 0 syndrom 0x81", "peer-not-ready", CAUSE, "IBV_WC_RETRY_EXC_ERR"),
    (
        "peer_not_ready",
        "Transport retry count exceeded on mlx5_0:1/IB (synd 0x15 vend 0x81 hw_synd 0/0)",
        "peer-not-ready",
        CAUSE,
        "IBV_WC_RETRY_EXC_ERR",
    ),
    ("peer_not_ready", "*ERROR*: CQ transport error -6 on qpair id 0", "peer-not-ready", CAUSE, "12"),
    ("cm_no_listener", "nvme_rdma.c: 805:nvme_rdma_connect: *ERROR*: RDMA connect error", "cm-no-listener", CAUSE, "8"),
]


@pytest.mark.parametrize(
    "recorded, line, rule, part, values",
    [pytest.param(Run(case), *rest, id=f"{case}-{rest[0][-30:]}") for case, *rest in LINES],
    indirect=["recorded"],
)
def test_a_line_is_tied_to_its_finding(rdmatrace, recorded, line, rule, part, values):
    saw = ask(rdmatrace, line.format(**recorded.facts), recorded.traces)
    assert pick(saw, "found", "rule", "is_cause", "likely") == (True, rule, *part), saw
    assert_mentions(saw["answer"], *values.split(", "))


RPING = ["server DISCONNECT EVENT...", "wait for RDMA_READ_ADV state 10"]


@recording_of("cm_peer_killed", variant="two")
@pytest.mark.parametrize("line", RPING)
def test_a_disconnect_follows_from_the_peers_death(rdmatrace, recorded, line):
    saw = ask(rdmatrace, line, recorded.traces)
    assert pick(saw, "value", "rule", "is_cause") == ("RDMA_CM_EVENT_DISCONNECTED", "peer-gone", False)
    assert_mentions(saw["answer"], recorded.facts["b_pid"])


@recording_of("ok_cm_disconnects")
@pytest.mark.parametrize("line", RPING)
def test_an_orderly_disconnect_is_found_and_is_no_error(rdmatrace, recorded, line):
    saw = ask(rdmatrace, line, recorded.traces)
    assert pick(saw, "value", "found", "is_cause") == ("RDMA_CM_EVENT_DISCONNECTED", True, False)
    assert "no error or warning" in saw["answer"]


@recording_of("clean_rc")
@pytest.mark.parametrize(
    "line, hint",
    [
        ("No OpenFabrics connection schemes reported that they were able to be", "rdmacm"),
        ("ud_ep.c:255  Fatal: UD endpoint 0x55d0 to <no debug data>: unhandled timeout error", "explain sl"),
        ("Couldn't create QP", "No traced call of that kind failed"),
        ("the moon is made of cheese", "Nothing in the traces matches"),
    ],
)
def test_a_line_that_matches_nothing_gets_the_verdict(rdmatrace, recorded, line, hint):
    saw = ask(rdmatrace, line, recorded.traces)
    assert pick(saw, "found", "rule") == (False, None)
    assert_mentions(saw["answer"], hint, "no error or warning")


@recording_of("clean_rc")
def test_src_qp_gives_its_note(rdmatrace, recorded):
    assert_mentions(rdmatrace.text("diagnose", "--saw", "src_qp", recorded.traces), "note[src-qp-undefined]", "qp_num")


@recording_of("memlock")
def test_a_line_with_only_a_time_is_tied_to_a_failure_just_before_it(rdmatrace, recorded):
    (trace,) = recorded.traces.glob("*.rdmatrace")
    stamp = rdmatrace.text("show", "--wall", "--failed", "--call", "ibv_reg_mr", trace).split(" ibv_reg_mr")[0]
    failed_at = datetime.fromisoformat(stamp.strip()).timestamp()
    lines = [f"[{failed_at + delay:.6f}] setup: Input/output error" for delay in (0.025, 600)]
    soon, late = (ask(rdmatrace, line, trace) for line in lines)
    assert pick(soon, "rule", "likely") == ("memlock-limit", True)
    assert pick(late, "found", "rule") == (False, None)


# In the kept traces of "kill", rank 2 (pid 27130) is killed. Rank 3 (pid 27131) then runs out of retries on QP 300,
# and exits with 1. The launcher stops ranks 0 and 1. In those of "stall", rank 2 stops sending, and the others abort.
JOB_LINES = [
    ("kill", "mpirun noticed that process rank 2 with PID 0 on node node0 exited on signal 9 (Killed).", 2, CAUSE),
    ("kill", "srun: error: node0: task 2: Killed", 2, CAUSE),
    ("kill", "api.py:914] failed (exitcode: -9) local_rank: 0 (pid: 27130) of binary: /usr/bin/python", 2, CAUSE),
    ("kill", "srun: error: node0: task 3: Exited with exit code 1", 3, CONSEQUENCE),
    ("kill", "  Process name: [[4711,1],3]", 3, CONSEQUENCE),
    ("kill", "api.py:900] Sending process 27129 closing signal SIGTERM", 1, CONSEQUENCE),
    ("kill", "NCCL WARN NET/IB: Got CQE with error (devIndex=0, wr_id=0, qp_num=300)", 3, CONSEQUENCE),
    ("kill", "node0:27131:27131 [0] NCCL WARN NET/IB: Got completion from peer with status=5", 3, CONSEQUENCE),
    ("kill", "send completion with error: transport retry counter exceeded [qpn 0x12c wrid 0x0", 3, CONSEQUENCE),
    ("kill", "node0:27128:27128 [0] socket.cc:50 NCCL WARN Connection closed by remote peer", 0, LIKELY_CONSEQUENCE),
    ("stall", "[rank1]:[E Group.cpp:563] Watchdog caught collective operation timeout", 1, LIKELY_CONSEQUENCE),
    ("stall", "traceback : Signal 6 (SIGABRT) received by PID 27164", 0, CONSEQUENCE),
]


@pytest.mark.parametrize("scenario, line, rank, part", JOB_LINES, ids=[row[1][-40:] for row in JOB_LINES])
def test_a_line_of_a_job_is_about_its_own_rank_and_names_the_culprit(rdmatrace, tmp_path, scenario, line, rank, part):
    saw = ask(rdmatrace, line, nccl.kept_traces(scenario, tmp_path))
    assert (saw["process"]["rank"], *pick(saw, "found", "is_cause", "likely")) == (rank, True, *part), saw
    assert "rank 2 " in saw["answer"]
    assert ("a consequence" in saw["answer"]) == (part != CAUSE)


def test_a_line_of_an_untraced_rank_is_not_pinned_on_another(rdmatrace, tmp_path):
    saw = ask(rdmatrace, "srun: error: node9: task 77: Killed", nccl.kept_traces("kill", tmp_path))
    assert pick(saw, "found", "process") == (False, None)
    assert_mentions(saw["answer"], "Rank 77 is not among", "peer-gone")


@recording_of("null_qp_with_own_handler", variant="supervised")
def test_a_handlers_crash_line_follows_from_the_call_that_failed(rdmatrace, recorded):
    (line,) = (line for line in recorded.output.splitlines() if line.startswith("Caught signal 11"))
    saw = ask(rdmatrace, line, recorded.traces)
    assert pick(saw, "value", "rule", "is_cause") == ("SIGSEGV", "null-dereference", False)
    assert "ibv_create_qp" in saw["answer"]


@recording_of("memlock")
def test_a_failure_that_is_only_counted_is_not_denied(rdmatrace, recorded):
    saw = rdmatrace.diagnose("--saw", "Couldn't register MR", "--last", "1us", recorded.traces)["saw"]
    assert saw["found"] and "counts 1 failure of ibv_reg_mr" in saw["answer"]
