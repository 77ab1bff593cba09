"""A job of a thousand ranks, and a browser."""

import shutil

import pytest

from browser import Browser
from harness.standin import Standin
from ring_job import record_failing_ring


@pytest.fixture(scope="session")
def thousand(tmp_path_factory):
    """A folder with the traces of a ring in which rank 617 fails, and takes seven others with it."""
    folder = tmp_path_factory.mktemp("thousand")
    yield record_failing_ring(Standin(folder, folder / "home"), folder / "traces", 1000, culprit=617)
    shutil.rmtree(folder)  # Half a gigabyte, of which pytest would keep three.


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("browser")) as running:
        yield running
