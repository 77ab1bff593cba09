"""The programs and the table themselves: when these fail, the diagnosis tests prove nothing."""

import re

from expectations import FAULT_OF, FAULTS, NEAR_MISSES, each_run
from harness import process
from harness.build import PROGRAMS, SOURCE, built


def test_every_case_has_a_row():
    listed = process.run([built(PROGRAMS / "cases")]).stdout.split()
    assert sorted(listed) == sorted(row.case for row in [*FAULTS, *NEAR_MISSES])


def test_every_rule_is_tested():
    """A rule needs a fault and a near miss in the table, or a test of its own on built traces."""
    rules = set(re.findall(r'(?m)^RULE\(\w+, "([a-z-]+)"', (SOURCE / "viewer/rules/engine/rules.def").read_text()))
    faults = {fault.rule for fault in FAULTS if "|" not in fault.rule}
    near_misses = {rule for miss in NEAR_MISSES for rule in miss.rules.split()}
    assert faults == near_misses and faults <= rules
    tests = "".join(path.read_text() for path in (SOURCE / "tests/rules").glob("*.py"))
    assert [rule for rule in rules - faults if f'"{rule}"' not in tests and f"[{rule}]" not in tests] == []


@each_run(FAULTS)
def test_a_fault_shows_its_symptom(recorded):
    assert "set-up failed" not in recorded.output
    assert re.search(FAULT_OF[recorded.run.case].sees, recorded.output), recorded.output


@each_run(NEAR_MISSES)
def test_a_near_miss_runs_to_its_end(recorded):
    assert recorded.facts["exit"] == ("143" if recorded.run.case == "ok_terminated" else "0"), recorded.output
    assert set(re.findall(r"^wc .* status (\d+)", recorded.output, re.MULTILINE)) <= {"0", "5"}
