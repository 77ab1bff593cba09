"""Two ends on hosts whose clocks disagree, and several runs in one folder."""

import shutil
import struct

import pytest

from expectations import FAULT_OF, recording_of
from findings import assert_first, problems

BOOT_ID, HOST, REALTIMES = 64, 104, (192, 216, 240)
SECOND = 10**9


def moved(trace, folder, host=None, shift_s=0):
    """A copy of `trace` from another boot, as if `host` had written it with its clock `shift_s` seconds ahead."""
    data = bytearray(trace.read_bytes())
    struct.pack_into("40s", data, BOOT_ID, f"another boot {shift_s}".encode())
    if host:
        struct.pack_into("72s", data, HOST, host.encode())
    for offset in REALTIMES:
        struct.pack_into("<q", data, offset, struct.unpack_from("<q", data, offset)[0] + shift_s * SECOND)
    (folder / f"{shift_s}.{trace.name}").write_bytes(data)


@pytest.mark.parametrize("shift_s", [-90, 90])
@recording_of(
    "no_receive_posted",
    "path_lost",
    "peer_destroyed_its_qp",
    "peer_not_ready",
    "receive_too_small",
    "spins_on_silent_peer",
    "stale_rkey",
    "write_past_remote_mr",
    variant="extended-two",
)
def test_a_wrong_clock_at_the_peer_changes_no_finding(rdmatrace, recorded, tmp_path, shift_s):
    shutil.copy(recorded.trace_of("a"), tmp_path)
    moved(recorded.trace_of("b"), tmp_path, "far", shift_s)
    fault = FAULT_OF[recorded.run.case]
    findings = rdmatrace.findings(*fault.options, tmp_path)
    assert_first(findings, fault.rule, *fault.values_given(recorded.facts))
    assert len(problems(findings)) == 1


@recording_of("peer_not_ready", variant="extended-two")
def test_a_qp_of_another_run_is_no_peer(rdmatrace, recorded, tmp_path):
    shutil.copy(recorded.trace_of("a"), tmp_path)
    moved(recorded.trace_of("b"), tmp_path, shift_s=-60)
    assert_first(rdmatrace.findings(tmp_path), "unexplained", "in none of these traces")


@recording_of("register_bad_flags")
def test_a_window_of_time_leaves_out_a_failure(rdmatrace, recorded):
    time = rdmatrace.findings(recorded.traces)[0]["time"]
    assert problems(rdmatrace.findings("--until", f"{time - 0.0001:.6f}", recorded.traces)) == []
    assert problems(rdmatrace.findings("--last", "1us", recorded.traces)) == []
    assert_first(rdmatrace.findings("--since", f"{time - 0.0001:.6f}", recorded.traces), "mr-access-flags")


def test_the_limit_on_locked_memory_holds_for_the_root_of_a_user_namespace(rdmatrace, lab):
    result = lab.trace("ulimit -l 256; unshare --map-root-user ibv_rc_pingpong -g 1 -s 4000000")
    assert [finding["rule"] for finding in problems(rdmatrace.findings(result.traces))] == ["memlock-limit"]
