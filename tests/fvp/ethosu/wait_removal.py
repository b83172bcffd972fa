"""Removes each wait of many command streams in turn, and counts what the emulator then catches.

    ./run python -m tests.fvp.ethosu.wait_removal [--seeds N] [PATH...]

The streams are those of N random graphs for each NPU configuration, and every Ethos-U delegate in
the files under each PATH, such as programs, bundles or the lowering cache. A wait was needed if,
without it, two commands can be at work together that really share a byte which one writes.
"""

import argparse
import contextlib
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

from fvp.ethosu import EmulatorError
from fvp.ethosu.blob import Blob
from fvp.ethosu.hazards import check_hazards
from fvp.ethosu.stream.program import decode_program
from tests.fvp.ethosu import races
from tests.fvp.ethosu.random_graphs import random_graph
from tests.fvp.ethosu.toolchain import CONFIGURATIONS, Refused, compile_graph

BLOB = re.compile(rb"vela_bin_stream\0.*?vela_end_stream\0{17}", re.DOTALL)


def blobs(paths: list[Path], seeds: int) -> Iterator[tuple[bytes, list[Any]]]:
    """Yield the delegates in the files under `paths`, then the random graphs' with their inputs."""
    for path in paths:
        for file in filter(Path.is_file, [path, *path.rglob("*")]):
            yield from ((blob, []) for blob in BLOB.findall(file.read_bytes()))
    for seed in range(seeds):
        for configuration in CONFIGURATIONS:
            graph, options = random_graph(configuration, seed)
            with contextlib.suppress(Refused):
                yield compile_graph(graph, configuration, options), graph.input_values


def main() -> int:
    """Print the outcomes, and return 1 for any false alarm or any needed wait that was missed."""
    parser = argparse.ArgumentParser(
        prog="python -m tests.fvp.ethosu.wait_removal", description=__doc__
    )
    parser.add_argument("paths", nargs="*", type=Path, metavar="PATH")
    parser.add_argument("--seeds", type=int, default=15, metavar="N")
    arguments = parser.parse_args()
    outcomes: Counter[tuple[str, str]] = Counter()
    seen = set()
    for blob, inputs in tqdm(
        blobs(arguments.paths, arguments.seeds), unit=" streams", disable=None
    ):
        try:
            if (commands := Blob(blob).block("cmd_data")) in seen:
                continue
            seen.add(commands)
            run = races.RecordedRun.of_blob(blob, inputs)
            check_hazards(decode_program(commands))
        except EmulatorError as error:
            tqdm.write(f"Left out: {error}")
            outcomes["streams", "left out, since they are faulty as they stand"] += 1
            continue
        outcomes["streams", run.npu.family] += 1
        outcomes += races.remove_each_wait(run)
    for (subject, outcome), count in sorted(outcomes.items()):
        print(f"{count:>8,}  {subject}: {outcome}")
    return int(any(outcome in (races.MISSED, races.FALSE_ALARM) for _, outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
