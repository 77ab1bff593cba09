"""Each fault gets its own diagnosis, and each near miss gets none."""

import pytest

from expectations import FAULT_OF, FAULTS, NEAR_MISSES, each_run, recording_of
from findings import assert_first, assert_mentions, problems, text_of
from harness.build import SOURCE


@each_run(FAULTS)
def test_the_first_finding_names_the_fault(rdmatrace, recorded):
    fault = FAULT_OF[recorded.run.case]
    findings = rdmatrace.findings(*fault.options, recorded.traces)
    assert_first(findings, fault.rule, *fault.values_given(recorded.facts), severity=fault.severity)
    # Flushes, and the other end's view of the same fault, are folded into it.
    others = {finding["rule"] for finding in problems(findings)[1:]}
    assert others <= fault.true_rules - {findings[0]["rule"]}, findings


@each_run(NEAR_MISSES)
def test_a_near_miss_is_no_error_or_warning(rdmatrace, recorded):
    assert problems(rdmatrace.findings(recorded.traces)) == []


@recording_of("send_queue_full")
def test_a_stale_errno_is_evidence_and_names_the_call_that_left_it(rdmatrace, recorded):
    assert_first(rdmatrace.findings(recorded.traces), "send-queue-full", "ENOMEM", "ENOSPC", "ibv_open_device")


@recording_of("cm_rejected_after_failure", variant="two")
def test_a_reject_keeps_its_reason_beside_the_peers_failure(rdmatrace, recorded):
    assert_mentions("\n".join(map(text_of, rdmatrace.findings(recorded.traces))), "28", recorded.facts["b_pid"])


@recording_of("register_bad_flags")
def test_a_finding_has_the_process_and_source_line_of_its_call(rdmatrace, recorded):
    source = (SOURCE / "tests/support/cases/registration.cpp").read_text().splitlines()
    first = rdmatrace.findings(recorded.traces)[0]
    assert (first["pid"], first["count"], first["likely"]) == (int(recorded.facts["pid"]), 1, False)
    assert "try_register" in first["at"]["function"]
    assert first["at"]["file"].endswith("registration.cpp")
    assert "ibv_reg_mr(" in source[first["at"]["line"] - 1]


@recording_of("write_past_remote_mr")
def test_an_unoptimised_program_is_given_its_own_line_not_the_headers(rdmatrace, recorded):
    at = rdmatrace.findings(recorded.traces)[0]["at"]
    assert at["file"].endswith("end.cpp")
    assert "ibv_post_send(" in (SOURCE / "tests/support/cases/end.cpp").read_text().splitlines()[at["line"] - 1]


@recording_of("register_again_and_again")
def test_repeats_fold_into_one_finding(rdmatrace, recorded):
    findings = problems(rdmatrace.findings(recorded.traces))
    assert [(finding["rule"], finding["count"]) for finding in findings] == [("mr-access-flags", 25)]


@recording_of("null_qp")
def test_a_crash_with_its_address_is_certain(rdmatrace, recorded):
    assert rdmatrace.findings(recorded.traces)[0]["likely"] is False


@recording_of("null_qp_with_own_handler", variant="supervised")
def test_a_crash_without_its_address_is_only_likely(rdmatrace, recorded):
    assert rdmatrace.findings(recorded.traces)[0]["likely"] is True


@recording_of("ok_probe_for_limit", "ok_retries_on_full_queue", "ok_drains", "clean_rc")
def test_what_is_harmless_is_a_note(rdmatrace, recorded):
    rule = {"ok_drains": "drained", "clean_rc": "src-qp-undefined"}.get(recorded.run.case, "recovered")
    assert (rule, "note") in [(finding["rule"], finding["severity"]) for finding in rdmatrace.findings(recorded.traces)]


@recording_of("clean_ud")
def test_src_qp_of_a_datagram_needs_no_note(rdmatrace, recorded):
    assert "src-qp-undefined" not in [finding["rule"] for finding in rdmatrace.findings(recorded.traces)]


@recording_of("register_bad_flags")
def test_an_error_is_printed_and_gives_exit_status_1(rdmatrace, recorded):
    result = rdmatrace("diagnose", recorded.traces)
    assert result.status == 1
    assert "error[mr-access-flags]" in result.stdout


@recording_of("ok_drains", "pd_busy")
def test_notes_and_warnings_give_exit_status_0(rdmatrace, recorded):
    assert rdmatrace("diagnose", recorded.traces).status == 0


@pytest.mark.parametrize("rule", sorted({fault.rule for fault in FAULTS if "|" not in fault.rule}))
def test_every_rule_can_be_explained(rdmatrace, rule):
    assert rule in rdmatrace.text("explain", rule)
