"""CPU time of a whole `etconform verify` of a smoke package, against that of `import torch`."""

import resource
import statistics
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1] / "tests/formats/v1/certification/u85.zip"
ROUNDS = 5


def cpu_seconds(*command: str | Path) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, timeout=300)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main() -> None:
    etconform = Path(sys.executable).with_name("etconform")
    pairs = [
        (
            cpu_seconds(etconform, "verify", PACKAGE),
            cpu_seconds(sys.executable, "-c", "import torch"),
        )
        for _ in range(ROUNDS)
    ]
    verify, torch = map(statistics.median, zip(*pairs, strict=True))
    print(f"verify {verify:.2f} s, import torch {torch:.2f} s, ratio {verify / torch:.2f}")


if __name__ == "__main__":
    main()
