"""The traces that are kept for each format version, and what tests look for in them."""

import lzma
from pathlib import Path

FOLDER = Path(__file__).parent

# `verbs_cases small` sends "...ghijklSECRETstuv". libmlx5 reads src_qp and slid from it, which reverses their bytes.
SMALL_MESSAGE_PARTS = [b"TER\0", b"ES\3h", b"SECRET"]


def unpack(version, program, folder):
    """Unpacks the traces of one program into `folder`, and returns that."""
    folder.mkdir(exist_ok=True)
    for path in FOLDER.glob(f"version_{version}/{program}/*.xz"):
        (folder / path.stem).write_bytes(lzma.decompress(path.read_bytes()))
    return folder


def parts_in(content, parts):
    return [part for part in parts if part in content]
