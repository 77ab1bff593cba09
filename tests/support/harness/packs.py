"""What a pack holds, byte for byte."""

import subprocess


def expanded(pack):
    return subprocess.check_output(["zstd", "-dc", pack])
