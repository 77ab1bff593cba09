"""What `diagnose` prints for a stranger on call, and the options that choose it."""

import pytest


@pytest.fixture
def mixed(job):
    """A job with an error, a warning and two notes."""
    a, b = job.processes(2)
    out, _ = job.connect(a, b)
    a.call("ibv_alloc_dm", a.context, "EINVAL", context=a.context)
    out.deliver(50)
    out.send(length=9000, wr_id=140214435962469)
    out.complete_send("IBV_WC_LOC_PROT_ERR")
    b.call("ibv_dealloc_pd", b.pd, "EBUSY", pd=b.pd)
    return job


def labels(text):
    return [line.split(":")[0] for line in text.splitlines() if line.startswith(("error[", "warning[", "note["))]


def test_a_healthy_run_is_a_few_lines(job):
    a, b = job.processes(2)
    a.call("ibv_alloc_dm", a.context, "EINVAL", context=a.context)
    job.connect(a, b)[0].deliver(3)
    assert job.text().splitlines()[1:] == [
        "  app (pid 100): exited with 0",
        "  app (pid 101): exited with 0",
        "",
        "No error or warning in what was seen.",
    ]
    assert [finding["rule"] for finding in job.findings()] == ["recovered", "src-qp-undefined"]


def test_a_pointer_in_a_wr_id_stays_out_of_the_headline(mixed):
    first = mixed.problems()[0]
    assert "wr_id" not in first["message"] and hex(140214435962469) in first["evidence"]
    completion = {"status": 4, "vendor_err": 0, "wr_id": 140214435962469}
    assert first["values"] == {"lkey": 35, "length": 9000, "mr_length": 8192} | completion


def test_min_severity_chooses_what_is_printed(mixed):
    assert labels(mixed.text()) == ["error[local-buffer]", "warning[object-busy]"]
    assert labels(mixed.text("--min-severity", "ERROR")) == ["error[local-buffer]"]
    assert labels(mixed.text("--min-severity", "note"))[2:] == ["note[recovered]", "note[src-qp-undefined]"]
    assert len(mixed.findings("--min-severity", "warning")) == 2


def test_an_ignored_rule_does_not_count_for_the_exit_status(mixed, rdmatrace):
    assert rdmatrace("diagnose", "--ignore", "object-busy", mixed.write()).status == 1
    result = rdmatrace("diagnose", "--ignore", "local-buffer, object-busy", mixed.write())
    assert (result.status, labels(result.stdout)) == (0, [])
    assert "2 findings" in result.stdout and "--ignore" in result.stdout


@pytest.mark.parametrize(
    "option, value, words",
    [
        ("--ignore", "peer_gon", "no rule is called peer_gon"),
        ("--hang-after", "soon", "expected a duration"),
        ("--hang-after", "0", "above 0"),
        ("--min-severity", "fatal", "error, warning or note"),
    ],
)
def test_a_bad_value_is_refused(rdmatrace, option, value, words):
    result = rdmatrace("diagnose", option, value)
    assert result.status == 2 and words in result.stderr
