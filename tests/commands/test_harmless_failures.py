"""`show --failed` and `summary` lead with what failed for the program, and not with the libraries' probes."""

from harness import nccl
from harness.viewer import outline


def test_failures_beneath_a_call_that_succeeded_are_counted_and_left_out(rdmatrace, tmp_path):
    traces = nccl.kept_traces("ok", tmp_path)
    shown, every = rdmatrace.show("--failed", traces), rdmatrace.show("--failed", "--call", "*", traces)
    own_failures = {call["call"] for call in shown if call["depth"] == 0 and call["error"]}
    assert own_failures == {"ibv_reg_dmabuf_mr", "ibv_set_ece"}
    assert (1, "ioctl", "EPROTONOSUPPORT") in outline(call for call in every if call not in shown)
    assert f"left out {len(every) - len(shown)} harmless failures" in rdmatrace("show", "--failed", traces).stderr


def test_the_cause_beneath_a_call_that_failed_is_kept(rdmatrace, standin):
    env = {"STANDIN_CM_ENOMEM": 1, "STANDIN_FAIL": "ibv_create_cq:EPERM"}
    traces = standin.trace("host_quirks", "cm_qp", env=env).traces
    assert outline(rdmatrace.show("--failed", traces))[-1] == (2, "ibv_create_cq", "EPERM")


def test_the_summary_has_system_calls_only_when_asked(rdmatrace, tmp_path):
    traces = nccl.kept_traces("ok", tmp_path)
    assert "(system call)" not in rdmatrace.text("summary", traces)
    assert "ioctl (system call)" in rdmatrace.text("summary", "--all", traces)
