"""Compiles a TOSA graph with Vela, and runs it on the emulator and on the reference model."""

import contextlib
import io
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tosa_reference_model
from ethosu.vela import vela
from packaging.version import Version

from fvp.ethosu.delegate import Delegate
from fvp.ethosu.npu import MAC_COUNTS
from tests.fvp.ethosu.blobs import delegate_blocks, pack_blob

VELA_VERSION = Version(version("ethos-u-vela"))
VELA_5_1 = VELA_VERSION.release[:2] == (5, 1)
MEMORY_MODES = ("Shared_Sram", "Sram_Only", "Dedicated_Sram")
SYSTEMS = {
    "u55": "Ethos_U55_High_End_Embedded",
    "u65": "Ethos_U65_High_End",
    "u85": "Ethos_U85_SYS_DRAM_Mid",
}


class Configuration(NamedTuple):
    family: str
    macs: int = 128
    memory_mode: str = "Shared_Sram"

    def __str__(self):
        return "-".join(map(str, self))


CONFIGURATIONS = [
    Configuration(family, macs, mode)
    for family, counts in MAC_COUNTS.items()
    for macs in counts
    for mode in MEMORY_MODES
]
U55, U85 = Configuration("u55"), Configuration("u85")


class Refused(Exception):
    """Vela or the reference model does not accept the graph."""


def vela_arguments(configuration):
    system = SYSTEMS[configuration.family]
    if (configuration.family, configuration.memory_mode) == ("u55", "Dedicated_Sram"):
        system = SYSTEMS["u65"]  # the mode needs DRAM, which Vela's U55 systems lack
    return [
        f"--accelerator-config=ethos-{configuration.family}-{configuration.macs}",
        "--config=Arm/vela.ini",
        f"--system-config={system}",
        f"--memory-mode={configuration.memory_mode}",
        "--output-format=raw",
    ]


def compile_graph(graph, configuration, options=()):
    """The delegate blob of a TOSA graph or a TFLite model."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()) as log:
        source = Path(folder, "graph").with_suffix(graph.suffix)
        source.write_bytes(graph.serialize())
        arguments = [*vela_arguments(configuration), *options, f"--output-dir={folder}"]
        try:
            vela.main([*arguments, str(source)])
        except RuntimeError as error:
            raise Refused(f"Vela: {error}") from None
        result = next(Path(folder).glob("*.npz"), None)
        if result is None:
            raise Refused(f"Vela: {log.getvalue()}")
        with np.load(result) as raw:
            return pack_blob(
                delegate_blocks(
                    raw["cmd_data"].tobytes(),
                    constants=raw["weight_data"].tobytes(),
                    scratch=raw["scratch_shape"][0],
                    inputs=_tensors(raw, "input"),
                    outputs=_tensors(raw, "output"),
                )
            )


def _tensors(raw, kind):
    return zip(*(raw[f"{kind}_{key}"] for key in ("shape", "elem_size", "offset")), strict=True)


def reference(graph):
    outputs, status = tosa_reference_model.run(graph.serialize(), graph.input_values)
    if status != tosa_reference_model.GraphStatus.TOSA_VALID:
        raise Refused(f"reference model: {status.name}")
    return _typed(graph, [output.tobytes() for output in outputs])


def emulate(graph, blob):
    return _typed(graph, Delegate(blob).run([values.tobytes() for values in graph.input_values]))


def _typed(graph, outputs):
    # Booleans stay bytes, so that a true value other than 1 shows.
    return [
        np.frombuffer(data, "u1" if tensor.type == "bool" else tensor.type).reshape(tensor.shape)
        for data, tensor in zip(outputs, graph.outputs, strict=True)
    ]


def assert_bit_exact(graph, configuration, options=()):
    """Returns the blob, for tests that check which commands it holds."""
    blob = compile_graph(graph, configuration, options)
    for actual, expected in zip(emulate(graph, blob), reference(graph), strict=True):
        np.testing.assert_array_equal(actual, expected, err_msg=str(graph))
    return blob
