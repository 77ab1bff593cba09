"""The table of counts, which holds more than any command prints so far."""

import struct

import pytest

from harness import trace_editor as editor


def test_the_time_inside_each_control_call_is_added_up(standin, rdmatrace):
    (path,) = standin.trace("host_traffic", "writes", 1).trace_files
    trace = editor.Trace(path)
    first_ticks, first_ns = struct.unpack_from("<Qq", trace.header, 176)
    last_ticks, last_ns = struct.unpack_from("<Qq", trace.header, 200 + 24 * trace.header[248])
    calls, failed, ticks = struct.unpack("<3Q", trace.counts[trace.call_index("ibv_modify_qp")])
    durations = [call["duration_ns"] for call in rdmatrace.show("--call", "ibv_modify_qp", path)]
    assert (calls, failed, ticks > 0) == (3, 0, True)
    assert ticks * (last_ns - first_ns) / (last_ticks - first_ticks) == pytest.approx(sum(durations), abs=10)
