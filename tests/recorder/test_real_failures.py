"""What the trace holds when a program fails on the real libraries and kernel."""

import signal

from harness.build import PRELOAD, SOURCE
from harness.viewer import outline, pick


def test_the_failing_system_call_is_shown_beneath_a_mislabelled_error(lab, rdmatrace):
    result = lab.trace("cases cm_out_of_fds")
    assert (result.status, result.stderr) == (0, "rdma_create_id: Cannot allocate memory\n")
    calls = outline(rdmatrace.show(result.traces))
    start = calls.index((0, "rdma_create_id", "ENOMEM"))
    assert calls[start + 1 : start + 3] == [(1, "rdma_create_event_channel", "EMFILE"), (2, "open", "EMFILE")]


def test_a_command_that_a_cgroup_refuses_is_shown_though_its_errno_is_eagain(lab, rdmatrace):
    result = lab.run(
        f"""
        mountpoint -q /sys/fs/cgroup || mount -t cgroup2 none /sys/fs/cgroup
        echo +rdma >/sys/fs/cgroup/cgroup.subtree_control && mkdir -p /sys/fs/cgroup/few-objects
        echo "rxe0 hca_object=10" >/sys/fs/cgroup/few-objects/rdma.max
        (echo $BASHPID >/sys/fs/cgroup/few-objects/cgroup.procs &&
          RDMATRACE_DIR=$TRACES LD_PRELOAD={PRELOAD} host_error_paths qps_until_refused)
        """
    )
    assert result.stdout == "EAGAIN "
    assert outline(rdmatrace.show(result.traces))[-2:] == [(0, "ibv_create_qp", "EAGAIN"), (1, "ioctl", "EAGAIN")]


def test_a_null_qp_still_crashes_and_the_fault_address_is_kept(lab, rdmatrace):
    result = lab.trace("cases null_qp")
    assert result.status == 128 + signal.SIGSEGV
    (ending,) = rdmatrace.endings(result.traces)
    assert (ending["signal"], int(str(ending["address"]), 0)) == ("SIGSEGV", 0x34)


def test_a_hang_is_an_unfinished_call_after_sigkill(lab, rdmatrace):
    result = lab.trace("cases unacked_cq_event")
    assert result.status == 128 + signal.SIGKILL
    unfinished = [call for call in rdmatrace.show(result.traces) if call.get("unfinished")]
    assert [pick(call, "call", "depth") for call in unfinished] == [("ibv_destroy_cq", 0)]


def test_the_demo_shows_the_wrong_message_and_then_the_cause(lab):
    result = lab.run(f"{SOURCE}/tests/support/lab/demo")
    assert result.status == 0, result.output
    assert "No space left on device" in result.stderr
    assert "is_global" in result.stdout.partition("$ rdmatrace diagnose")[2]
