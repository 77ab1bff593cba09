"""condense.py CORPUS FOLDER...: makes a fuzz input of each folder's traces, as fuzz_viewer.cpp describes."""

import struct
import sys
from pathlib import Path

CHUNK_HEADER_SIZE = 64
FACTS = 6
MOST_CHUNKS = 12
MOST_FILES = 4


def condensed(trace: bytes) -> bytes:
    offset, size, count = struct.unpack_from("<III", trace, 32)
    (header_size,) = struct.unpack_from("<I", trace, 16)
    pieces = [trace[:header_size]]
    for start in range(offset, offset + size * min(count, MOST_CHUNKS), size):
        kind, used = struct.unpack_from("<II", trace, start + 4)
        # Of the facts, the process and its first modules are enough.
        used = min(used, 600 if kind == FACTS else 4032)
        pieces.append(trace[start : start + CHUNK_HEADER_SIZE + used])
    return b"".join(pieces)


def main() -> None:
    corpus = Path(sys.argv[1])
    corpus.mkdir(parents=True, exist_ok=True)
    for folder in map(Path, sys.argv[2:]):
        traces = [path.read_bytes() for path in sorted(folder.glob("*.rdmatrace"))[:MOST_FILES]]
        (corpus / f"{folder.parent.name}-{folder.name}").write_bytes(b"".join(map(condensed, traces)))
        if traces and not (corpus / "whole").exists():
            (corpus / "whole").write_bytes(b"-" + traces[0].rstrip(b"\0"))


if __name__ == "__main__":
    main()
