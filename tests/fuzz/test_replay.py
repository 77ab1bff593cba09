"""A seeded sample of what the fuzzer does, quick enough for every run."""

import random

from condense import condensed
from harness import process
from harness.build import PROGRAMS, built


def test_no_mutation_of_a_trace_crashes_the_reader_or_the_rules(standin, tmp_path):
    (trace,) = standin.trace("host_traffic", "writes", 20, env={"RDMATRACE_SIZE": "256K"}).trace_files
    seed = condensed(trace.read_bytes())
    chance = random.Random(1)
    inputs = [tmp_path / f"input{number}" for number in range(1000)]
    for path in inputs:
        data = bytearray(seed)
        for _ in range(chance.choice([1, 4, 16])):
            data[chance.randrange(8, len(data))] = chance.choice([0, 1, 12, 128, 255, chance.randrange(256)])
        path.write_bytes(data)
    result = process.run([built(PROGRAMS / "fuzz_replay"), *inputs])
    assert (result.status, result.stdout) == (0, "replayed 1000\n")
