"""Runs many seeded random graphs: `python -m tests.fvp.ethosu.sweep SEEDS`."""

import argparse
import sys
from collections import Counter

from fvp.ethosu import EmulatorError
from tests.fvp.ethosu.random_graphs import random_graph
from tests.fvp.ethosu.toolchain import CONFIGURATIONS, VELA_VERSION, Refused, assert_bit_exact


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fvp.ethosu.sweep", description=__doc__)
    parser.add_argument("seeds", type=int, help="graphs for each NPU configuration")
    counts = Counter()
    for seed in range(parser.parse_args().seeds):
        for configuration in CONFIGURATIONS:
            graph, options = random_graph(configuration, seed)
            try:
                assert_bit_exact(graph, configuration, options)
                counts["agree"] += 1
            except Refused:
                counts["refused"] += 1
            except (AssertionError, EmulatorError) as error:
                counts["differ"] += 1
                reason = error if isinstance(error, EmulatorError) else "the outputs differ"
                print(f"{configuration}, seed {seed}, options {options}: {reason}\n{graph}\n")
    print(
        f"Vela {VELA_VERSION}: {counts['agree']} graphs agree bit for bit, {counts['differ']}"
        f" differ, and {counts['refused']} were refused by Vela or the reference model."
    )
    return 1 if counts["differ"] else 0


if __name__ == "__main__":
    sys.exit(main())
