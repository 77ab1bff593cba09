"""A counter of the metrics never falls."""

import re

import pytest


@pytest.mark.parametrize("host", ["retry_post", "retry_batch"])
def test_a_refused_request_is_never_counted(standin, rdmatrace, host):
    traces = standin.new_folder()
    # The delay keeps each request with the provider for nearly all of the time.
    rules = "ibv_post_send,ibv_wr_complete:delay_enter=1ms"
    with standin.tracing("host_full_queue", host, traces=traces, env={"RDMATRACE_INJECT": rules}):
        for _ in range(5):
            metrics = rdmatrace.text("export", "--format", "prometheus", "-o", "-", traces)
            values = dict(re.findall(r"^rdmatrace_(\w+)\{.*\} (\d+)$", metrics, re.M))
            assert (values["sends_total"], values["sent_bytes_total"]) == ("16", "128")
