"""Prints the name, version and licence texts of an installed conda package, given its record in conda-meta."""

import json
import sys
from pathlib import Path

record = json.loads(Path(sys.argv[1]).read_text())
print(f"{record['name']} {record['version']}, build {record['build']} from conda-forge: {record['license']}")
for path in sorted(Path(record["extracted_package_dir"], "info/licenses").rglob("*")):
    if path.is_file():
        print(f"\n==> {path.name} <==\n{path.read_text(errors='replace')}")
