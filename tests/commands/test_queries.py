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


def test_each_query_finds_what_was_planted(duckdb, standin, rdmatrace, ring, tmp_path):
    standin.trace("host_traffic", "writes", 3, traces=ring, env={"SLURM_PROCID": 9, "STANDIN_DELAY_US": 200_000})
    rdmatrace.text("export", "--format", "csv", "-o", tmp_path / "tables", ring)
    slow, failed, registered = [
        json.loads(subprocess.check_output([duckdb, "-json", "-c", query], cwd=tmp_path / "tables"))
        for query in re.findall(r"```sql\n(.*?)```", (SOURCE / "docs/queries.md").read_text(), re.S)
    ]
    assert (len(slow), pick(slow[0], "rank", "requests"), slow[0]["p50_us"] >= 199_000) == (5, (9, 3), True)
    assert [(*pick(row, "host", "rank", "qp", "dest_qp_num", "status"), int(row["wr_id"])) for row in failed] == [
        ("node1", 2, "qp#1", 0x3012, "IBV_WC_RETRY_EXC_ERR", 3)
    ]
    assert [(*pick(row, "function", "regions", "processes"), int(row["bytes"])) for row in registered] == [
        ("loop_on", 1, 1, 4096)
    ]
