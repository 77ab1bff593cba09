"""The recorder under ThreadSanitizer, in a trace that wraps many times and in one that grows."""

import pytest

from harness import process
from harness.build import PROGRAMS, built

POSTS = 6 * 4000


@pytest.mark.parametrize("size", ["256K", "64M"])
@pytest.mark.parametrize("scenario", ["first_calls", "one_qp", "object_churn", "thread_churn", "failures"])
def test_threads_do_not_race_and_are_counted_exactly(rdmatrace, tmp_path, scenario, size):
    env = {"RDMATRACE_DIR": tmp_path / "traces", "RDMATRACE_SIZE": size, "RDMATRACE_LOG": tmp_path / "log"}
    # The sanitizer cannot place its shadow memory under the wide address randomisation of recent kernels.
    fixed_addresses = ["setarch", "-R"] if process.run(["setarch", "-R", "true"]).status == 0 else []
    result = process.run([*fixed_addresses, built(PROGRAMS / "tsan_threads"), scenario], env, timeout=300)
    assert (result.status, result.stderr) == (0, "")
    assert rdmatrace.counts(tmp_path / "traces")["ibv_post_send"] == POSTS
