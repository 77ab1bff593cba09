"""What a trace holds of each kind of call, and the settings that change it."""

import re
import signal
import stat
import time

import pytest

from harness.build import SOURCE
from harness.viewer import completions, outline, pick, posted_ids

WITH_BYTE_LEN, WITH_QP_NUM = 1, 4


def test_a_chain_keeps_every_request_and_buffer(standin, rdmatrace):
    result = standin.trace_unchanged("host_traffic", "chain", stdout="received QUIETPAYLOAD, wrote QUIETPAYLOAD\n")
    calls = rdmatrace.show(result.traces)
    (post,) = [call for call in calls if call["call"] == "ibv_post_send"]
    assert (post["args"]["qp"], post["ret"], post["error"]) == ("qp#1", 0, None)
    assert [(wr["wr_id"], wr["opcode"], [sge["length"] for sge in wr["sg_list"]]) for wr in post["args"]["wr"]] == [
        (1, "IBV_WR_RDMA_WRITE", [5, 7]),
        (2, "IBV_WR_RDMA_READ", [5]),
        (2**64 - 1, "IBV_WR_SEND", [5, 7]),
    ]
    assert [pick(wc, "wr_id", "status", "opcode", "byte_len", "qp_num") for wc in completions(calls)] == [
        (9, "IBV_WC_SUCCESS", "IBV_WC_RECV", 12, 0x11),
        (2**64 - 1, "IBV_WC_SUCCESS", "IBV_WC_SEND", None, 0x11),
    ]


def test_payloads_are_never_recorded(standin):
    (trace,) = standin.trace("host_traffic", "chain").trace_files
    assert re.search(b"QUIET|PAYLOAD", trace.read_bytes()) is None


@pytest.mark.parametrize("setting, is_kept", [(None, False), (1, True)])
def test_private_data_is_only_a_length_unless_asked_for(standin, rdmatrace, setting, is_kept):
    env = {"RDMATRACE_PRIVATE_DATA": setting}
    result = standin.trace_unchanged("host_quirks", "cm_secret", stdout="rdma_connect: ECONNREFUSED\n", env=env)
    assert rdmatrace.show("--call", "rdma_connect", result.traces)[0]["args"]["conn_param"]["private_data_len"] == 12
    assert (b"SECRET-TOKEN" in result.trace_files[0].read_bytes()) == is_kept


def test_a_datagram_names_its_sender(standin, rdmatrace):
    result = standin.trace_unchanged("host_traffic", "datagram", stdout="qp_num 0x12 src_qp 0x11 byte_len 48\n")
    assert [pick(wc, "qp_num", "src_qp", "byte_len") for wc in completions(rdmatrace.show(result.traces))] == [
        (18, 17, 48)
    ]


def test_an_attribute_mask_selects_the_fields_shown(standin, rdmatrace):
    result = standin.trace("host_traffic", "writes", 1)
    init, rtr, rts = [call["args"]["attr"] for call in rdmatrace.show("--call", "ibv_modify_qp", result.traces)]
    assert init.keys() == {"qp_state", "qp_access_flags", "pkey_index", "port_num"}
    assert pick(rtr, "qp_state", "path_mtu", "dest_qp_num") == ("IBV_QPS_RTR", "IBV_MTU_1024", 0x11)
    assert pick(rts, "qp_state", "timeout", "rnr_retry") == ("IBV_QPS_RTS", 14, 7)


@pytest.mark.parametrize(
    "wc_flags, slot, fields", [(WITH_BYTE_LEN | WITH_QP_NUM, "set", (24, 0x11)), (0, "NULL", (None, None))]
)
def test_an_extended_cq_gives_the_fields_it_was_made_with_though_none_is_read(
    standin, rdmatrace, wc_flags, slot, fields
):
    expected = f"wr_id 9 status 0\nwr_id 7 status 0\nread_qp_num {slot}, read_byte_len {slot}\n"
    result = standin.trace_unchanged("host_traffic", "extended", wc_flags, stdout=expected)
    calls = rdmatrace.show(result.traces)
    receive, send = completions(calls)
    assert (pick(receive, "wr_id", "opcode"), pick(send, "wr_id", "opcode")) == ((9, "IBV_WC_RECV"), (7, "IBV_WC_SEND"))
    assert (receive.get("byte_len"), receive.get("qp_num")) == fields
    builders = [call["call"] for call in calls if call["call"].startswith("ibv_wr_")]
    assert builders == ["ibv_wr_start", "ibv_wr_send", "ibv_wr_set_sge", "ibv_wr_complete"]


def test_repeated_conversions_of_a_qp_are_counted_and_shown_once(standin, rdmatrace):
    traces = standin.trace_unchanged("host_traffic", "conversions", 1000, stdout="").traces
    assert rdmatrace.counts(traces)["ibv_qp_to_qp_ex"] == 1000
    assert len(rdmatrace.show("--call", "ibv_qp_to_qp_ex", traces)) == 1


def test_empty_polls_are_counted_and_not_shown(standin, rdmatrace):
    result = standin.trace("host_traffic", "empty_polls", 100_000)
    assert pick(rdmatrace.summary(result.traces)["calls"]["ibv_poll_cq"], "count", "failed") == (100_001, 0)
    assert [call["ret"] for call in rdmatrace.show("--call", "ibv_poll_cq", result.traces)] == [1]


def test_completion_events_are_traced(standin, rdmatrace):
    result = standin.trace_unchanged("host_traffic", "event", stdout="wr_id 1\n")
    events = [(call["call"], call["args"]["cq"]) for call in rdmatrace.show("--class", "event", result.traces)]
    assert events == [("ibv_req_notify_cq", "cq#1"), ("ibv_get_cq_event", "cq#1"), ("ibv_ack_cq_events", "cq#1")]


def test_errno_is_left_as_it_was(standin):
    expected = "after set-up: EDOM\nafter traffic: ERANGE\nafter returning EBUSY: EILSEQ\n"
    standin.trace_unchanged("host_traffic", "errno_kept", stdout=expected)


def test_a_call_site_is_a_file_and_line(standin, rdmatrace):
    result = standin.trace("host_traffic", "writes", 1)
    lines = (SOURCE / "tests/support/programs/loop.c").read_text().splitlines()
    for call in ("ibv_alloc_pd", "ibv_post_send"):
        (number,) = [number for number, line in enumerate(lines, 1) if f"{call}(" in line]
        assert f"loop.c:{number}" in rdmatrace.text("show", "--call", call, result.traces)


@pytest.mark.parametrize("name", ["qp#2", "0x12", "18"])
def test_a_qp_is_selected_by_name_or_number(standin, rdmatrace, name):
    result = standin.trace("host_long_run", "send_queue_full", 5, 3)
    assert posted_ids(rdmatrace.show("--qp", name, result.traces)) == [1, 2, 3]


def test_calls_are_selected_by_the_time_on_the_wall(standin, rdmatrace, tmp_path):
    with standin.tracing("host_traffic", "wait_for_input", traces=tmp_path) as host:
        time.sleep(0.05)
        pause = f"@{time.time():.3f}"
        time.sleep(0.05)
        host.communicate()
    assert posted_ids(rdmatrace.show("--until", pause, tmp_path)) == [1, 2, 3, 4, 5]
    assert posted_ids(rdmatrace.show("--since", pause, tmp_path)) == [6, 7, 8, 9, 10]


def test_processes_that_share_a_folder_are_merged_and_can_be_told_apart(standin, rdmatrace):
    traces = standin.trace("host_traffic", "writes", 2).traces
    standin.trace("host_traffic", "writes", 3, traces=traces)
    calls = rdmatrace.show(traces)
    assert posted_ids(calls) == [1, 2, 1, 2, 3]
    assert posted_ids(rdmatrace.show("--pid", calls[-1]["pid"], traces)) == [1, 2, 3]


def test_an_exit_status_and_a_rank_are_recorded(standin, rdmatrace):
    result = standin.trace("host_traffic", "writes", 1, 7, env={"OMPI_COMM_WORLD_RANK": 12})
    (process,) = rdmatrace.summary(result.traces)["processes"]
    assert (process["rank"], pick(process["ending"], "how", "status")) == (12, ("exit", 7))


def test_a_live_trace_is_readable_and_a_kill_is_not_guessed_at(standin, rdmatrace, tmp_path):
    with standin.tracing("host_traffic", "wait_for_input", traces=tmp_path) as host:
        assert posted_ids(rdmatrace.show(tmp_path)) == [1, 2, 3, 4, 5]
        assert rdmatrace.endings(tmp_path)[0]["how"] == "running"
        host.send_signal(signal.SIGKILL)
        host.wait()
    assert rdmatrace.endings(tmp_path)[0]["how"] == "unknown"


def test_a_process_that_makes_no_rdma_call_leaves_nothing(standin, home):
    result = standin.trace("/bin/sh", "-c", "/bin/echo hello")
    assert (result.status, result.stdout, result.stderr) == (0, "hello\n", "")
    assert (list(result.traces.iterdir()), home.exists()) == ([], False)


def test_recording_control_calls_only(standin, rdmatrace):
    result = standin.trace_unchanged("host_traffic", "writes", 10, stdout="done\n", env={"RDMATRACE_RECORD": "control"})
    names = {call["call"] for call in rdmatrace.show(result.traces)}
    assert names & {"ibv_modify_qp", "ibv_post_send", "ibv_poll_cq"} == {"ibv_modify_qp"}


@pytest.mark.parametrize("setting, umask, mode", [(None, 0o000, 0o600), ("640", 0o077, 0o640)])
def test_a_trace_is_private_unless_a_mode_is_given(standin, setting, umask, mode):
    (trace,) = standin.trace("host_traffic", "writes", 1, env={"RDMATRACE_MODE": setting}, umask=umask).trace_files
    assert stat.S_IMODE(trace.stat().st_mode) == mode


def test_failures_are_logged_to_stderr_on_request(standin):
    result = standin.trace("host_long_run", "failing_registrations", 1, env={"RDMATRACE_LOG": "stderr"})
    assert re.search(r"ibv_dealloc_pd.*EBUSY(.|\n)*ibv_reg_mr.*EINVAL", result.stderr)


def test_a_log_file_is_rate_limited(standin, tmp_path):
    log = tmp_path / "failures.log"
    result = standin.trace("host_long_run", "failing_registrations", 100_000, env={"RDMATRACE_LOG": log})
    assert (result.status, result.stderr) == (0, "")
    assert 1 <= log.read_text().count("ibv_reg_mr") < 1000


@pytest.mark.parametrize("setting, has_stack", [(None, True), (0, False)])
def test_a_failure_carries_a_stack_unless_that_is_turned_off(standin, rdmatrace, setting, has_stack):
    result = standin.trace("host_long_run", "failing_registrations", 1, env={"RDMATRACE_STACKS": setting})
    call = rdmatrace.show("--call", "ibv_reg_mr", "--failed", result.traces)[0]
    assert outline([call]) == [(0, "ibv_reg_mr", "EINVAL")]
    assert ("failing_registrations" in str(call.get("stack"))) == has_stack
