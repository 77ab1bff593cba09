import pytest

pytest.register_assert_rewrite("findings", "harness.views")

from harness.views import ComparingViewer  # noqa: E402
from recording import Recorder, Run  # noqa: E402


@pytest.fixture(scope="session")
def compared():
    return set()


@pytest.fixture
def rdmatrace(home, compared):
    """Each fault and near miss in this folder is thereby a test of `top`, the metrics and `pack --brief` too."""
    return ComparingViewer(home, compared)


@pytest.fixture(scope="session")
def recorder(request, lab):
    parameters = (item.callspec.params for item in request.session.items if hasattr(item, "callspec"))
    return Recorder(lab, [row["recorded"] for row in parameters if isinstance(row.get("recorded"), Run)])


@pytest.fixture
def recorded(request, recorder):
    """The Recording of the Run that the test is parametrised with, indirectly."""
    return recorder(request.param)
