"""Faults injected into programs that run on the real libraries and kernel."""

import pytest

from harness.viewer import completions, outline, pick


def inject(lab, rule, command):
    result = lab.run(f"rdmatrace run --quiet -o $TRACES --inject '{rule}' -- {command}")
    (notice,) = result.warnings
    assert "injecting" in notice and rule in notice
    return result


def words(result):
    assert result.status == 0, result.output
    return " ".join(result.stdout.split())


def injected(rdmatrace, result):
    return [call for call in rdmatrace.show(result.traces) if call.get("injected")]


@pytest.mark.parametrize(
    "when, expected",
    [
        ("2", "ok ENOMEM ok ok ok ok"),
        ("3", "ok ok ENOMEM ok ok ok"),
        ("4+", "ok ok ok ENOMEM ENOMEM ENOMEM"),
        ("2+3", "ok ENOMEM ok ok ENOMEM ok"),
    ],
)
def test_a_call_that_returns_a_pointer(lab, rdmatrace, when, expected):
    result = inject(lab, f"ibv_reg_mr:error=ENOMEM:when={when}", "host_error_paths registrations 6")
    assert words(result) == expected
    marked = injected(rdmatrace, result)
    assert [pick(call, "depth", "error") for call in marked] == [(0, "ENOMEM")] * expected.count("ENOMEM")


def test_a_call_that_returns_an_errno_is_not_made(lab, rdmatrace):
    result = inject(lab, "ibv_dereg_mr:error=EBUSY:when=1..2", "host_error_paths deregistrations")
    assert words(result) == "EBUSY EBUSY ok"
    assert [pick(call, "call", "ret") for call in injected(rdmatrace, result)] == [("ibv_dereg_mr", 16)] * 2


def test_an_rdma_call_counts_without_the_librarys_own_probe(lab, rdmatrace):
    result = inject(lab, "rdma_create_id:error=EMFILE:when=2", "host_error_paths cm_ids")
    assert words(result) == "0/ok -1/EMFILE 0/ok"
    assert outline(injected(rdmatrace, result)) == [(0, "rdma_create_id", "EMFILE")]
    # The probe has the same first argument as the call that it is in, and is still a call of its own.
    assert (1, "rdma_create_id", None) in outline(rdmatrace.show(result.traces))


def test_a_verb_that_librdmacm_calls_for_the_program(lab, rdmatrace):
    result = inject(lab, "ibv_create_qp:error=EPERM", "rdma_client -s 192.0.2.1")
    assert "rdma_create_ep: Operation not permitted" in result.stderr
    assert [pick(call, "call", "error") for call in injected(rdmatrace, result)] == [("ibv_create_qp", "EPERM")]


def test_a_completion(lab, rdmatrace):
    result = inject(lab, "ibv_poll_cq:status=RETRY_EXC_ERR:when=3+", "host_error_paths statuses")
    assert words(result) == "0 0 12 12"
    assert [(wc["status"], wc.get("injected", False)) for wc in completions(rdmatrace.show(result.traces))] == [
        ("IBV_WC_SUCCESS", False),
        ("IBV_WC_SUCCESS", False),
        ("IBV_WC_RETRY_EXC_ERR", True),
        ("IBV_WC_RETRY_EXC_ERR", True),
    ]


def test_a_post_sets_bad_wr(lab, rdmatrace):
    result = inject(lab, "ibv_post_send:error=ENOMEM:when=2", "host_error_paths posts")
    assert words(result) == "ok ENOMEM ok"
    assert [(call["call"], call["args"]["bad_wr"]) for call in injected(rdmatrace, result)] == [("ibv_post_send", 0)]


def test_a_failed_batch_is_dropped_and_its_lock_released(lab, rdmatrace):
    rules = "ibv_wr_complete:error=ENOMEM:when=1;ibv_start_poll:status=REM_ACCESS_ERR:when=2"
    result = inject(lab, rules, "host_error_paths batches")
    assert words(result) == "ENOMEM 2:0 3:10"
    assert [call["call"] for call in injected(rdmatrace, result)] == ["ibv_wr_complete", "ibv_start_poll"]
    assert rdmatrace.show("--call", "ibv_wr_abort", result.traces) == []


def test_a_name_that_the_header_turns_into_another(lab):
    assert words(inject(lab, "ibv_query_gid_ex:error=ENODATA", "host_error_paths gid_entry")) == "ENODATA"


def test_delay_enter(lab, rdmatrace):
    result = inject(lab, "ibv_create_comp_channel,ibv_post_send:delay_enter=500ms", "host_error_paths timed")
    assert min(map(int, words(result).split())) >= 500
    marked = [(call["call"], call["error"]) for call in injected(rdmatrace, result)]
    assert marked == [("ibv_create_comp_channel", None), ("ibv_post_send", None)]
