"""`diagnose --saw` starts from the message that the user saw, and says where it came from."""

import pytest

from expectations import recording_of
from findings import assert_first, assert_mentions
from recording import Run

LOG_LINE = "2031-04-02 03:14:07 worker[4411] NET/IB: Got completion with error: transport retry counter exceeded"

# The case, what the user saw, and what the answer must name.
QUESTIONS = [
    ("cm_out_of_fds", "Cannot allocate memory", "rdma_create_id, EMFILE"),
    ("cm_out_of_fds", "ENOMEM", "rdma_create_id, EMFILE"),
    ("cm_out_of_fds", "12", "rdma_create_id, EMFILE"),
    ("open_forbidden", "ibv_open_device: No such file or directory", "ibv_open_device, EACCES"),
    ("cm_resolve_forbidden", "rdma_resolve_addr: Operation not permitted", "rdma_resolve_addr, EACCES"),
    ("send_queue_full", "post: No space left on device", "ENOSPC, ibv_open_device, ENOMEM"),
    ("memlock", "Cannot allocate memory", "ibv_reg_mr, memlock-limit|RLIMIT_MEMLOCK"),
    ("peer_not_ready", "IBV_WC_RETRY_EXC_ERR", "peer-not-ready|INIT"),
    ("peer_not_ready", LOG_LINE, "RETRY_EXC_ERR, peer-not-ready|INIT"),
    ("sge_past_local_mr", "Work Request Flushed Error", "WR_FLUSH_ERR, local-buffer|64"),
    # A completion status or a reject reason, printed with strerror.
    ("peer_not_ready", "send failed: Cannot allocate memory", "12, RETRY_EXC_ERR"),
    ("no_receive_posted", "send failed: Permission denied", "13, RNR_RETRY_EXC_ERR"),
    ("cm_no_listener", "connect failed: Exec format error", "8, reject|REJECT"),
]


@pytest.mark.parametrize(
    "recorded, saw, values",
    [pytest.param(Run(case), saw, values, id=f"{case}-{saw[-30:]}") for case, saw, values in QUESTIONS],
    indirect=["recorded"],
)
def test_the_answer_says_where_the_value_came_from(rdmatrace, recorded, saw, values):
    assert_mentions(rdmatrace.diagnose("--saw", saw, recorded.traces)["saw"]["answer"], *values.split(", "))


@recording_of("memlock")
def test_a_value_that_the_trace_lacks_is_not_pinned_on_a_call(rdmatrace, recorded):
    diagnosis = rdmatrace.diagnose("--saw", "Connection timed out", recorded.traces)
    assert_mentions(diagnosis["saw"]["answer"], "ETIMEDOUT")
    assert "ibv_reg_mr" not in diagnosis["saw"]["answer"]
    assert_first(diagnosis["findings"], "memlock-limit")


@recording_of("null_qp_with_own_handler", variant="supervised")
def test_the_hosts_crash_line_gives_the_fault_address(rdmatrace, recorded):
    (line,) = (line for line in recorded.output.splitlines() if line.startswith("Caught signal"))
    findings = rdmatrace.findings("--saw", line, recorded.traces)
    assert assert_first(findings, "null-dereference", "0x34", "qp_num", "ibv_create_qp")["likely"] is False


@recording_of("null_qp_with_own_handler", variant="supervised")
def test_a_crash_line_far_from_null_clears_the_failed_call(rdmatrace, recorded):
    line = "Caught signal 11 (Segmentation fault: address not mapped to object at address 0x7654321000)"
    assert "null-dereference" not in [finding["rule"] for finding in rdmatrace.findings("--saw", line, recorded.traces)]
