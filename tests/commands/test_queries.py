"""The queries of docs/queries.md, run by DuckDB."""

import json
import re
import shutil
import subprocess

import pytest

from harness.build import BUILD, SOURCE
from harness.viewer import pick

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def duckdb():
    prefix = BUILD / "duckdb"
    if found := shutil.which("duckdb") or shutil.which("duckdb", path=prefix / "bin"):
        return found
    if not shutil.which("micromamba"):
        pytest.skip("needs duckdb, or micromamba to install it")
    subprocess.run(["micromamba", "create", "-y", "-q", "-p", prefix, "-c", "conda-forge", "duckdb-cli"], check=True)
    return prefix / "bin/duckdb"


def answers(duckdb, rdmatrace, traces, tables):
    rdmatrace.text("export", "--format", "csv", "-o", tables, traces)
    return [
        json.loads(subprocess.check_output([duckdb, "-json", "-c", query], cwd=tables) or "[]")
        for query in re.findall(r"```sql\n(.*?)```", (SOURCE / "docs/queries.md").read_text(), re.S)
    ]


def test_the_straggler_comes_first(duckdb, job, rdmatrace, tmp_path):
    job.run_steps(job.ranks(4), [0.01, 0.01, 0.05, 0.01])
    slow, _, _ = answers(duckdb, rdmatrace, job.write(), tmp_path / "tables")
    assert slow[0]["rank"] == 2 and 10 * int(slow[0]["waited_ms"]) < int(slow[1]["waited_ms"])


def test_the_first_failure_and_the_leak_are_found(duckdb, rdmatrace, ring, tmp_path):
    _, failed, registered = answers(duckdb, rdmatrace, ring, tmp_path / "tables")
    assert [(*pick(row, "host", "rank", "qp", "dest_qp_num", "status"), int(row["wr_id"])) for row in failed] == [
        ("node1", 2, "qp#1", 0x3012, "IBV_WC_RETRY_EXC_ERR", 3)
    ]
    assert [(*pick(row, "function", "regions", "processes"), int(row["bytes"])) for row in registered] == [
        ("loop_on", 1, 1, 4096)
    ]
