"""A seeded sample of what the fuzzer does, quick enough for every run."""

import random
import signal

import pytest

from harness import process
from harness.build import PROGRAMS, built
from seeds import condensed, kept_seeds, ring_seeds, traces_in

# Scenarios of host_traffic. The second overwrites its trace many times.
TRAFFIC = ["writes 20", "writes 100000", "chain", "extended 0", "datagram", "empty_polls 1000", "event"]


def failing_job(job):
    """Ranks with a failed call, a failed request, a wait and an abort, so that mutations reach most rules."""
    ranks = job.ranks(3)
    senders = job.ring(ranks, rounds=2)
    ranks[0].register(addr=0x900000, access="IBV_ACCESS_REMOTE_WRITE", error="EINVAL")
    senders[0].send("IBV_WR_RDMA_WRITE", length=9000)
    senders[0].complete_send("IBV_WC_REM_ACCESS_ERR")
    ranks[2].spin()
    job.wait(40)
    ranks[2].killed_by(signal.SIGABRT)
    ranks[1].vanish()
    assert [len(finding["affected"]) for finding in job.problems()] == [2]
    return job.write()


@pytest.fixture
def seeds(standin, job):
    """Some for each of the fuzzer's targets."""
    found = kept_seeds() | ring_seeds() | {"failing job": condensed(traces_in(failing_job(job)))}
    for scenario in TRAFFIC:
        result = standin.trace("host_traffic", *scenario.split(), env={"RDMATRACE_SIZE": "256K"})
        assert result.status == 0, result.stderr
        found[scenario] = condensed(traces_in(result.traces))
    return found


def replay(inputs, folder):
    """Returns how many calls or flows were found in each input."""
    paths = [folder / f"input{number}" for number in range(len(inputs))]
    for path, content in zip(paths, inputs):
        path.write_bytes(content)
    result = process.run([built(PROGRAMS / "fuzz_replay"), *paths])
    counts = [int(line) for line in result.stdout.split()]
    assert (result.status, len(counts)) == (0, len(inputs)), result.stderr
    return counts


def test_the_fuzzer_finds_calls_or_requests_in_each_of_its_seeds(seeds, tmp_path):
    counts = replay(list(seeds.values()), tmp_path)
    assert [name for name, count in zip(seeds, counts) if count == 0] == []


def test_no_mutation_of_a_seed_crashes_the_reader_the_rules_or_the_decoder_of_rings(seeds, tmp_path):
    chance = random.Random(1)
    # A small seed gains more from a mutation, and takes less time.
    chosen = chance.choices(list(seeds.values()), weights=[1 / len(seed) for seed in seeds.values()], k=1500)
    inputs = [bytearray(seed) for seed in chosen]
    for data in inputs:
        for _ in range(chance.choice([1, 4, 16])):
            data[chance.randrange(8, len(data))] = chance.choice([0, 1, 12, 128, 255, chance.randrange(256)])
    replay(inputs, tmp_path)
