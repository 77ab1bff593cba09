"""Calls are caught however the program reaches rdma-core, and the dynamic loader still behaves as it did."""

import pytest

from harness.build import PLUGINS, PRELOAD
from harness.viewer import outline, posted_ids

PLUGIN = PLUGINS / "libhost_plugin.so"
OTHER_PRELOAD = PLUGINS / "libhost_other_preload.so"

LOOK_UP_OUTPUT = "polled 0\noversized CQ refused\n"
LOOK_UP_COUNTS = {"ibv_get_device_list": 1, "ibv_open_device": 1, "ibv_create_cq": 2, "ibv_poll_cq": 1}


def test_a_linked_program_is_traced_call_for_call(standin, rdmatrace):
    result = standin.trace_unchanged("host_traffic", "writes", 1, stdout="done\n")
    assert [(depth, name) for depth, name, _ in outline(rdmatrace.show(result.traces))] == [
        (0, "ibv_get_device_list"),
        (0, "ibv_open_device"),
        (0, "ibv_alloc_pd"),
        (0, "ibv_reg_mr"),
        (1, "ibv_reg_mr_iova2"),
        (0, "ibv_create_cq"),
        (0, "ibv_create_qp"),
        (0, "ibv_query_gid"),
        (0, "ibv_modify_qp"),
        (0, "ibv_modify_qp"),
        (0, "ibv_modify_qp"),
        (0, "ibv_post_send"),
        (0, "ibv_poll_cq"),
        (0, "ibv_destroy_qp"),
        (0, "ibv_destroy_cq"),
        (0, "ibv_dereg_mr"),
        (0, "ibv_dealloc_pd"),
        (0, "ibv_close_device"),
    ]


def test_a_local_plugin_is_traced(standin, rdmatrace):
    result = standin.trace_unchanged("host_loader", "plugin", PLUGIN, "write_ten", stdout="done\n")
    assert posted_ids(rdmatrace.show(result.traces)) == [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]


@pytest.mark.parametrize("version", [[], ["IBVERBS_1.1"]], ids=["dlsym", "dlvsym"])
def test_calls_found_by_name_are_traced(standin, rdmatrace, version):
    result = standin.trace_unchanged("host_loader", "look_up", *version, stdout=LOOK_UP_OUTPUT)
    assert rdmatrace.counts(result.traces) == LOOK_UP_COUNTS


def test_binding_as_nccl_does_is_traced_on_the_real_library(lab, rdmatrace):
    result = lab.trace("host_loader look_up IBVERBS_1.1")
    assert (result.status, result.stdout, result.stderr) == (0, LOOK_UP_OUTPUT, "")
    assert LOOK_UP_COUNTS.items() <= rdmatrace.counts(result.traces).items()
    failures = outline(rdmatrace.show("--call", "ibv_create_cq", "--failed", result.traces))
    assert failures[0] == (0, "ibv_create_cq", "EINVAL")


def test_callers_of_the_first_abi_keep_their_own_structs(lab, rdmatrace):
    result = lab.trace("host_loader first_abi")
    assert (result.status, result.stdout, result.stderr) == (0, "rxe0\n", "")
    assert rdmatrace.counts(result.traces)["ibv_open_device"] == 1


def test_dlsym_still_searches_the_scope_of_its_caller(standin, rdmatrace):
    expected = "own symbol found\ndevices found\n"
    result = standin.trace_unchanged("host_loader", "plugin", PLUGIN, "look_up_own_scope", stdout=expected)
    assert rdmatrace.counts(result.traces) == {"ibv_get_device_list": 1}


def test_a_call_that_the_library_lacks_still_looks_absent(standin):
    expected = (
        "before loading: absent, error\n"
        "present call: found, no error\n"
        "unknown version: absent, error\n"
        "newer call: absent, error\n"
        "newer call by version: absent, error\n"
        "other library's call: absent, error\n"
    )
    standin.trace_unchanged("host_loader", "absent_calls", stdout=expected)


def test_dlerror_keeps_the_hosts_error_and_gains_none(standin):
    expected = (
        "done\npending: /nowhere/libabsent.so: cannot open shared object file: No such file or directory\n"
        "done\npending: none\n"
    )
    standin.trace_unchanged("host_loader", "pending_error", PLUGIN, stdout=expected)


@pytest.mark.parametrize("order", [(PRELOAD, OTHER_PRELOAD), (OTHER_PRELOAD, PRELOAD)], ids=["before", "after"])
def test_another_preload_and_the_tracer_each_see_a_call_once(standin, rdmatrace, order):
    result = standin.trace("host_traffic", "writes", 1, env={"LD_PRELOAD": "{}:{}".format(*order)})
    expected = "other preload: ibv_alloc_pd\nother preload: ibv_dealloc_pd\ndone\n"
    assert (result.status, result.stdout, result.stderr) == (0, expected, "")
    assert {"ibv_alloc_pd": 1, "ibv_dealloc_pd": 1}.items() <= rdmatrace.counts(result.traces).items()


def test_the_verbs_library_may_be_closed_and_loaded_again(standin, rdmatrace):
    result = standin.trace_unchanged("host_loader", "reload", PLUGIN, "write_ten", stdout="done\n" * 3)
    assert rdmatrace.counts(result.traces)["ibv_post_send"] == 30


def test_verbs_in_constructors_and_destructors_are_traced(standin, rdmatrace):
    result = standin.trace_unchanged("host_early", stdout="after main\n")
    calls = rdmatrace.show(result.traces)
    assert posted_ids(calls) == list(range(1, 31))
    assert calls[-1]["call"] == "ibv_close_device"
