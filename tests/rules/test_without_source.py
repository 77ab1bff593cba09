"""Failures of programs that the user cannot rebuild."""

from findings import assert_first, assert_mentions, problems
from harness.build import PRELOAD, built

TAKE_THE_LINK_DOWN = """
    pingpong() {{ LD_PRELOAD={preload} RDMATRACE_DIR=$TRACES ibv_rc_pingpong -g 1 -s 512 -n 100000000 "$@"; }}
    sent() {{ cat /sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts; }}
    before=$(sent)
    pingpong &
    until ss -Hltn 'sport = 18515' | grep -q .; do sleep 0.1; done
    pingpong 127.0.0.1 &
    until (($(sent) > before + 200)); do sleep 0.1; done
    ip link set lab0 down
    ip address flush dev lab0
    wait
"""


def test_pingpong_without_a_gid(rdmatrace, lab):
    _, client = lab.trace_pair("ibv_rc_pingpong", "ibv_rc_pingpong 127.0.0.1")
    assert "No space left on device" in client.stderr
    diagnosis = rdmatrace.diagnose("--saw", "client read/write: No space left on device", client.traces)
    assert_first(diagnosis["findings"], "grh-required", "ibv_modify_qp", "is_global", "192.0.2.1")
    assert len(problems(diagnosis["findings"])) == 1
    assert_mentions(diagnosis["saw"]["answer"], "ENOSPC", "ibv_open_device")


def test_pingpong_while_the_link_goes_down(rdmatrace, lab):
    try:
        result = lab.run(TAKE_THE_LINK_DOWN.format(preload=built(PRELOAD)))
    finally:
        # The port's management QP stays in the error state, so rdma_cm would hang. The next test boots a new guest.
        lab.stop()
    assert result.stderr.count("Work Request Flushed Error") == 2
    findings = rdmatrace.findings(result.traces)
    assert_first(findings, "port-down", "lab", "rxe0", "lab0", "DOWN", "link_downed", "1")
    assert len(problems(findings)) == 1


def test_late_binding_as_nccl_does(rdmatrace, lab):
    result = lab.trace("cq_by_dlvsym")
    assert (result.status, result.stdout) == (0, "polled 0\noversized CQ: refused\nunknown version: absent\n")
    counts = rdmatrace.counts(result.traces)
    made = {"ibv_get_device_list": 1, "ibv_open_device": 1, "ibv_create_cq": 2, "ibv_poll_cq": 1}
    assert {call: counts.get(call) for call in made} == made
    assert_first(rdmatrace.findings(result.traces), "limit-exceeded", "cqe", "1073741824", "32767")
