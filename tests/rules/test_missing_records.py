"""Missing records weaken a finding, and never create one."""

import re

import pytest

from expectations import FAULT_OF, FAULTS, NEAR_MISSES, each_run
from findings import problems

# True of any fault that stops a program, since they claim no cause.
HONEST_RULES = {"unexplained", "hang"}

each_side = pytest.mark.parametrize("side", ["a", "b"])


def in_two_processes(variant):
    return variant.endswith("two")


def wrapped(variant):
    return variant.startswith("wrapped")


@each_side
@each_run(FAULTS, in_two_processes)
def test_one_side_of_a_fault_proves_nothing_false(rdmatrace, recorded, side):
    findings = problems(rdmatrace.findings(recorded.trace_of(side)))
    certain = {finding["rule"] for finding in findings if not finding["likely"]}
    assert certain <= FAULT_OF[recorded.run.case].true_rules | HONEST_RULES, findings


@each_run([fault for fault in FAULTS if re.match(r"wr_id|REJECTED", fault.sees)], in_two_processes)
def test_the_side_that_saw_a_failure_still_has_an_error(rdmatrace, recorded):
    assert [finding["severity"] for finding in rdmatrace.findings(recorded.trace_of("a"))][:1] == ["error"]


@each_side
@each_run(NEAR_MISSES, in_two_processes)
def test_one_side_of_a_near_miss_is_no_error_or_warning(rdmatrace, recorded, side):
    assert problems(rdmatrace.findings(recorded.trace_of(side))) == []


@each_side
@each_run([*FAULTS, *NEAR_MISSES], wrapped)
def test_the_wrapped_runs_did_lose_their_early_traffic(rdmatrace, recorded, side):
    """Those runs are diagnosed with all the others, and must come out the same."""
    trace = recorded.trace_of(side)
    kept = len(rdmatrace.show(trace))
    assert 0 < kept < sum(rdmatrace.counts(trace).values())
    assert "overwritten" in " ".join(rdmatrace.diagnose(trace)["coverage"]["blind_spots"])
