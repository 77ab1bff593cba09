"""The preload as a file, and its call table against the installed rdma-core."""

import re

import pytest

from harness.build import PRELOAD, SOURCE, VIEWER
from harness.elf import exports, installed, needed


def name_of(symbol):
    return symbol.partition("@")[0]


def test_the_preload_exports_only_its_hooks():
    hook = re.compile(r"(_?ibv_|rdma_|mlx5dv_|efadv_)\w+|dlv?sym")
    names = {name_of(symbol) for symbol in exports(PRELOAD)}
    assert {"ibv_open_device", "rdma_create_id", "dlsym", "dlvsym"} <= names
    of_libc = set(re.findall(r"^LIBC\((\w+)", (SOURCE / "preload/libc/functions.def").read_text(), re.M))
    assert {name for name in names if not hook.fullmatch(name)} == of_libc
    assert of_libc <= {name_of(symbol) for symbol in exports(installed("libc.so.6"))}


def test_the_preload_links_to_glibc_alone():
    glibc = re.compile(r"lib(c|m|dl|pthread|rt)\.so\.\d|ld-linux.*")
    assert {name for name in needed(PRELOAD) if not glibc.fullmatch(name)} == set()


def test_the_viewer_links_no_rdma_library():
    assert needed(VIEWER) & {"libibverbs.so.1", "librdmacm.so.1"} == set()


@pytest.mark.parametrize("soname", ["libibverbs.so.1", "librdmacm.so.1"])
def test_every_public_export_of_rdma_core_is_in_the_table(rdmatrace, soname):
    public = {name_of(symbol) for symbol in exports(installed(soname)) if "PRIVATE" not in symbol}
    assert len(public) > 40
    assert public - rdmatrace.known_calls().keys() == set()


@pytest.mark.parametrize("header", ["infiniband/verbs.h", "rdma/rdma_cma.h", "rdma/rdma_verbs.h"])
def test_every_inline_call_of_rdma_core_is_in_the_table(rdmatrace, header):
    with open(f"/usr/include/{header}") as text:
        inline = set(re.findall(r"static inline[^(;]*?\b((?:ibv|rdma)_\w+)\s*\(", text.read()))
    assert inline
    assert inline - rdmatrace.known_calls().keys() == set()


@pytest.mark.parametrize("soname", ["libibverbs.so.1", "librdmacm.so.1", "libmlx5.so.1", "libefa.so.1"])
def test_each_traced_export_is_hooked_at_its_default_version_only(rdmatrace, soname):
    # A hook with no version, or an older one, would also capture callers that expect other structs.
    traced = {name for name, row in rdmatrace.known_calls().items() if row["traced"]}
    wanted = {symbol for symbol in exports(installed(soname)) if "@@" in symbol and name_of(symbol) in traced}
    names = {name_of(symbol) for symbol in wanted}
    assert wanted
    assert {symbol for symbol in exports(PRELOAD) if name_of(symbol) in names} == wanted


def test_list_says_why_a_call_is_not_traced(rdmatrace):
    calls = rdmatrace.known_calls()
    assert [calls[name]["traced"] for name in ("ibv_post_send", "rdma_connect", "ibv_wc_status_str")] == [
        True,
        True,
        False,
    ]
    assert [name for name, row in calls.items() if not row["traced"] and not row["reason"]] == []
