"""Four ranks in a ring: when one fails, all suffer, and the diagnosis must name the one."""

import re

from expectations import SOON
from findings import assert_first, problems, text_of
from harness.build import PRELOAD, built
from recording import facts_in, trace_of


def run_ring(lab, fault=""):
    tracing = f"-x LD_PRELOAD={built(PRELOAD)} -x RDMATRACE_DIR=$TRACES"
    result = lab.run(f"mpirun --allow-run-as-root --oversubscribe -n 4 {tracing} ring $WORK {fault}", timeout=120)
    assert "set-up failed" not in result.output
    assert len(result.trace_files) == 4
    return result


def ranks_in(text):
    """The ranks that `text` names, as in "rank 2" or "ranks 0-1, 3"."""
    lists = re.findall(r"\branks? ((?:\d+(?:-\d+)?(?:, ?| and )?)+)", text)
    spans = (span for ranks in lists for span in re.findall(r"(\d+)(?:-(\d+))?", ranks))
    return {rank for first, last in spans for rank in range(int(first), int(last or first) + 1)}


def assert_blames_rank_2(rdmatrace, result, rule):
    findings = rdmatrace.findings(*SOON, result.traces)
    first = assert_first(findings, rule)
    assert len(problems(findings)) == 1, findings
    assert first["message"].startswith("rank 2 ") and [each["rank"] for each in first["culprits"]] == [2], first
    assert ranks_in(text_of(first)) == {0, 1, 2, 3}

    # Without the culprit's trace, the blame must not move to a rank that only suffered.
    trace_of(result.traces, facts_in(result.stdout)["pid_of_2"]).unlink()
    weaker = problems(rdmatrace.findings(*SOON, result.traces))
    assert weaker
    for finding in weaker:
        assert finding["likely"] or finding["rule"] in {"hang", "unexplained"} or 2 in ranks_in(finding["message"])


def test_a_healthy_ring_has_no_error_or_warning(rdmatrace, lab):
    result = run_ring(lab)
    assert (result.status, result.stdout.count(": done")) == (0, 4)
    assert problems(rdmatrace.findings(*SOON, result.traces)) == []


def test_a_killed_rank_is_named_once(rdmatrace, lab):
    result = run_ring(lab, "kill 2")
    assert result.status == 137
    assert_blames_rank_2(rdmatrace, result, "peer-gone")


def test_a_rank_that_stops_posting_is_named_once(rdmatrace, lab):
    result = run_ring(lab, "stall 2")
    assert result.status == 137
    assert_blames_rank_2(rdmatrace, result, "peer-silent")
