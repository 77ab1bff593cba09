"""The stand-in itself, untraced: the settings that no other test would notice were broken."""

import subprocess
import time

import pytest

from harness.build import STANDIN
from harness.elf import exports, installed


@pytest.mark.parametrize("soname", ["libibverbs.so.1", "librdmacm.so.1", "libefa.so.1"])
def test_every_symbol_has_the_version_that_it_has_in_rdma_core(soname):
    public = {symbol for symbol in exports(STANDIN / soname) if "PRIVATE" not in symbol}
    assert public
    newer_than_debian_12 = "@EFA_1.4"
    assert {symbol for symbol in public - exports(installed(soname)) if newer_than_debian_12 not in symbol} == set()


def test_planted_delays_hold_completions_back(standin):
    start = time.monotonic()
    result = standin.run("host_traffic", "writes", 4, env={"STANDIN_DELAY_US": "0,100000"})
    assert result.stdout == "done\n"
    assert time.monotonic() - start >= 0.2


def test_a_rank_hangs_when_its_peers_fall_silent(standin):
    assert standin.run("host_ring", 0, 2, 1, 3, env={"STANDIN_PEER_MESSAGES": 3}).stdout == "rank 0: done\n"
    with pytest.raises(subprocess.TimeoutExpired):
        standin.run("host_ring", 0, 2, 1, 3, env={"STANDIN_PEER_MESSAGES": 2}, timeout=0.3)


def test_a_failure_can_be_planted_that_leaves_errno_untouched(standin):
    result = standin.run("host_quirks", "bad_port", env={"STANDIN_FAIL": "ibv_create_ah:untouched"})
    assert result.stdout == "ibv_create_ah: EDOM\n"


def test_a_mistyped_setting_stops_the_program(standin):
    result = standin.run("host_traffic", "writes", 1, env={"STANDIN_PROVIDER": "mlx6"})
    assert (result.status, result.stderr) == (134, "stand-in: cannot understand STANDIN_PROVIDER=mlx6\n")
