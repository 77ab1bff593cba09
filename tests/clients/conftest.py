import json

import pytest

from harness.build import from_conda_forge


@pytest.fixture(params=["debian", pytest.param("1.22", marks=pytest.mark.conda)])
def ucx(request):
    """The variables that select a version of UCX. conda-forge's comes with rdma-core 65, which they select too."""
    if request.param == "debian":
        return {}
    prefix = from_conda_forge(f"ucx-{request.param}")
    return {"LD_LIBRARY_PATH": prefix / "lib", "PATH": f"{prefix}/bin:/usr/bin:/bin"}


@pytest.fixture
def check_readable(rdmatrace):
    """Checks that the viewer reads a job's traces whole and gives a well-formed diagnosis. Returns their summary.

    What the verdict should be is a matter for tests/rules.
    """

    def check(traces, processes):
        as_json = rdmatrace("diagnose", "--json", traces)
        findings = json.loads(as_json.stdout)["findings"]
        assert all(finding["rule"] and finding["message"] for finding in findings)
        status = 1 if any(finding["severity"] == "error" for finding in findings) else 0
        as_text = rdmatrace("diagnose", traces)
        assert (as_json.status, as_text.status) == (status, status)
        assert as_text.stdout

        summary = rdmatrace.summary(traces)
        assert (len(summary["processes"]), summary["exact"]) == (processes, True)
        return summary

    return check
