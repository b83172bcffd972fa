"""The emulator's speed and memory, beside the TOSA reference model on the same graph.

    ./run python benchmarks/emulator.py

Times are CPU seconds on one thread, from the blob's bytes to the outputs' bytes: decoding the
commands and the weights is included. Each measurement has a process of its own, without torch.
"""

import contextlib
import io
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fvp.ethosu.blob import Blob
from fvp.ethosu.delegate import Delegate
from fvp.ethosu.operations import Wait
from fvp.ethosu.stream.payload import unpack_payload
from fvp.ethosu.stream.program import decode_steps

Answer = TypeVar("Answer")

DEADLINE_SECONDS = 1800
SYSTEMS = {"u55": "Ethos_U55_High_End_Embedded", "u85": "Ethos_U85_SYS_DRAM_Mid"}
CASES = (("mobilenet_v2", "u55"), ("mobilenet_v2", "u85"), ("depthwise_198", "u55"))


class Lowered(NamedTuple):
    """A model's Ethos-U delegate, the TOSA graph behind it, and an input for both."""

    blob: bytes
    tosa: bytes
    image: np.ndarray[Any, np.dtype[np.int8]]


class Measured(NamedTuple):
    """The time and memory that one run took, and its output."""

    seconds: float
    peak_megabytes: float
    output: bytes


def lower(name: str, family: str) -> Lowered:
    """Quantize the model `name`, and compile it for the NPU `family`."""
    import torch
    from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
    from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
    from executorch.exir import to_edge_transform_and_lower
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    from harness.suites.networks import mobilenet_v2, settled

    torch.manual_seed(0)
    if name == "mobilenet_v2":
        example = torch.randn(1, 3, 224, 224)
        model = settled(mobilenet_v2(), example)
    else:
        model, example = torch.nn.Conv2d(8, 16, 3, stride=3, groups=8), torch.randn(2, 8, 198, 198)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        spec = EthosUCompileSpec(f"ethos-{family}-128", SYSTEMS[family], "Shared_Sram")
        spec.dump_intermediate_artifacts_to(folder)
        quantizer = EthosUQuantizer(spec)
        quantizer.set_global(get_symmetric_quantization_config())
        captured = torch.export.export(model.eval(), (example,)).module(check_guards=False)
        prepared = prepare_pt2e(captured, quantizer)
        prepared(example)
        quantized = torch.export.export(convert_pt2e(prepared), (example,))
        edge = to_edge_transform_and_lower(quantized, partitioner=[EthosUPartitioner(spec)])
        tosa = Path(folder, "out.tosa").read_bytes()
    blob = bytes(edge.exported_program().graph_module.lowered_module_0.processed_bytes)
    image = np.random.default_rng(0).integers(-128, 128, tuple(example.shape), np.int8)
    return Lowered(blob, tosa, image)


def on_emulator(lowered: Lowered) -> Measured:
    """Measure `lowered` on the emulator."""
    return measure(lambda: Delegate(lowered.blob).run([lowered.image.tobytes()])[0])


def on_reference_model(lowered: Lowered) -> Measured:
    """Measure `lowered` on the TOSA reference model."""
    import tosa_reference_model

    return measure(lambda: tosa_reference_model.run(lowered.tosa, [lowered.image])[0][0].tobytes())


def measure(run: Callable[[], bytes]) -> Measured:
    """Call `run`, and return its CPU time, the process's peak memory and its output."""
    start = time.process_time()
    output = run()
    seconds = time.process_time() - start
    unit = 1 if sys.platform == "darwin" else 1024
    return Measured(
        seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6, output
    )


def in_new_process(function: Callable[..., Answer], *arguments: object) -> Answer:
    """Return `function(*arguments)`, computed in a new interpreter."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply_async(function, arguments).get(DEADLINE_SECONDS)


def main() -> int:
    """Print a row for each case, and return 1 if any outputs differ."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    print("case           NPU  operations  emulator  reference  ratio  emulator memory  outputs")
    all_equal = True
    for name, family in CASES:
        lowered = in_new_process(lower, name, family)
        steps = decode_steps(*unpack_payload(Blob(lowered.blob).block("cmd_data")))
        operations = sum(not isinstance(step.operation, Wait) for step in steps)
        ours = in_new_process(on_emulator, lowered)
        peer = in_new_process(on_reference_model, lowered)
        all_equal &= ours.output == peer.output
        print(
            f"{name:<15}{family}{operations:>12,}{ours.seconds:>8.2f} s{peer.seconds:>9.2f} s"
            f"{ours.seconds / peer.seconds:>7.2f}{ours.peak_megabytes:>14.0f} MB"
            f"  {'equal' if ours.output == peer.output else 'DIFFERENT'}",
            flush=True,
        )
    return 0 if all_equal else 1


if __name__ == "__main__":
    sys.exit(main())
