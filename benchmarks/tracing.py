"""Plants a fault in each operation of random graphs, and counts how often the tracer names it.

Run it from the checkout, as `python -m benchmarks.tracing [GRAPHS]`. The fault moves one
operation's output zero point by 3.
"""

# mypy: allow-untyped-calls

import struct
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import tosa_reference_model

from fvp.ethosu import EmulatorError
from fvp.ethosu.blob import Blob
from fvp.ethosu.delegate import Delegate
from fvp.ethosu.stream.isa import LONG, Register
from fvp.ethosu.stream.payload import unpack_payload
from harness.core.values import Array
from harness.targets.backends.vela_debug import VelaRun, vela_reports
from harness.targets.devices import tosa_graph
from harness.targets.devices.ethosu_departure import find_departure
from tests.fvp.ethosu import toolchain
from tests.fvp.ethosu.random_graphs import random_graph


def with_fault(blob: bytes, start: int, end: int) -> bytes | None:
    """Move the output zero point that is set between two command offsets, if one is."""
    words = list(unpack_payload(Blob(blob).block("cmd_data"))[1])
    sound, position = struct.pack(f"<{len(words)}I", *words), start // 4
    while position < end // 4:
        if words[position] & 0xFFFF == Register.OFM_ZERO_POINT:
            words[position] = (words[position] + (3 << 16)) & 0xFFFFFFFF
            return blob.replace(sound, struct.pack(f"<{len(words)}I", *words))
        position += 2 if words[position] & LONG else 1
    return None


def trials(npu: toolchain.Configuration, seed: int) -> Iterator[str]:
    """Yield what the tracer makes of each fault that changes the outputs of one random graph."""
    graph, options = random_graph(npu, seed)
    data, blob = graph.serialize(), toolchain.compile_graph(graph, npu, options)
    flags = [*toolchain.vela_arguments(npu), *options]
    reports = vela_reports([VelaRun(data, flags, Blob(blob).block("cmd_data"))])
    assert reports is not None, "Vela made another stream"
    operations, sources = reports[0].operations, tosa_graph.tensor_sources(data)
    assert sum(own.cycles for own in operations) == reports[0].totals["cycles"], (npu, seed)
    names = sorted(
        {own.result for own in operations} & tosa_graph.narrow_tensors(data) & {*sources}
    )
    values, _ = tosa_reference_model.run(tosa_graph.with_outputs(data, names), graph.input_values)
    inputs = [given.tobytes() for given in graph.input_values]
    right, sound = watched(blob, inputs)
    owners = {offset: own for own in operations for offset in own.offsets}
    for start, end in pairwise([0, *sorted(owners)]):
        if (faulty := with_fault(blob, start, end)) is None:
            continue
        try:
            outputs, stored = watched(faulty, inputs)
        except EmulatorError:
            continue
        if not (wrong := [n for n, output in enumerate(outputs) if output != right[n]]):
            continue
        # A register keeps its value, so the first operation that it spoils may be a later one.
        first = min(at for at in sound if not np.array_equal(sound[at], stored[at]))
        spoilt = owners[min(at for at in owners if at >= first)]
        output, reference = tosa_graph.output_names(data)[wrong[0]], zip(names, values, strict=True)
        found = find_departure(output, sources, operations, stored, dict(reference))
        if found.operation is not None and found.operation.source == spoilt.source:
            yield "named"
        elif spoilt.source in found.tensors:
            yield "listed beside a later operation"
        elif found.operation and not with_fault(blob, end, found.operation.offsets[0]):
            yield "named another operation that inherits the register"
        else:
            print(npu, seed, spoilt, found)
            yield "missed"


def watched(blob: bytes, inputs: list[bytes]) -> tuple[list[bytes], dict[int, list[Array]]]:
    """Run a delegate, and return its outputs with the feature maps of each command."""
    stored: dict[int, list[Array]] = defaultdict(list)
    return Delegate(blob).run(inputs, lambda at, values: stored[at].append(values)), stored


def main() -> None:
    """Print the counts for each NPU."""
    for npu in (
        toolchain.U55,
        toolchain.U85,
        toolchain.Configuration("u65", 256, "Dedicated_Sram"),
    ):
        counts = Counter[str]()
        for seed in range(int(sys.argv[1]) if sys.argv[1:] else 100):
            try:
                counts.update(trials(npu, seed))
            except toolchain.Refused:
                continue
        print(npu, dict(counts))


if __name__ == "__main__":
    main()
