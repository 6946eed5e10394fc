"""Usage: database.py COMPILER SOURCE... -- FLAG...; writes build/compile_commands.json."""

import json
import sys
from pathlib import Path

split = sys.argv.index("--")
compiler, *sources = sys.argv[1:split]
build = Path("build").resolve()
build.mkdir(exist_ok=True)
entries = [
    {
        "directory": str(build),
        "file": f"../{source}",
        "arguments": [compiler, *sys.argv[split + 1 :], "-o", "x.o", "-c", f"../{source}"],
    }
    for source in sources
]
(build / "compile_commands.json").write_text(json.dumps(entries))
