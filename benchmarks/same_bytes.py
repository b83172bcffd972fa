"""Shows that no saving changes a program or a verdict, from two runs of the same cases.

./run pytest --no-shortcuts --no-lowering-cache --report plain
./run pytest --report fast
./run python benchmarks/same_bytes.py plain fast
"""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any


def results(run: Path) -> dict[str, Any]:
    lines = (run / "results.jsonl").read_text().splitlines()
    return {result["id"]: result for result in map(json.loads, lines)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plain", type=Path)
    parser.add_argument("fast", type=Path)
    options = parser.parse_args()
    plain, fast = results(options.plain), results(options.fast)
    if any(result["shortcuts"] for result in plain.values()):
        parser.error(f"{options.plain} took shortcuts")
    compared = ("program_sha256", "verdict", "stage", "errors")
    different = [
        name
        for name in sorted(plain)
        if name not in fast or any(plain[name][key] != fast[name][key] for key in compared)
    ]
    programs = [fast[name] for name in plain.keys() & fast.keys() if fast[name]["program_sha256"]]
    taken = Counter(shortcut for result in programs for shortcut in result["shortcuts"])
    print(f"{len(plain)} results, {len(programs)} programs, shortcuts: {dict(taken)}")
    print(f"{len(different)} differ", *different, sep="\n")
    return 1 if different or not programs else 0


if __name__ == "__main__":
    sys.exit(main())
