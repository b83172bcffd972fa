"""Obtains the TOSA graph that Vela compiled into each delegate, without changing the program.

ExecuTorch can dump those graphs, but then stores the folder's path in the .pte, whose bytes would
differ from a user's and from run to run. So this only watches, through an audit hook: when
ExecuTorch opens Vela's output, Vela's input is still in the folder above, and the back end that
called it still holds the graph that the TOSA tensors are named after.
"""

import contextlib
import functools
import inspect
import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fvp.ethosu import EmulatorError
from fvp.ethosu.blob import Blob
from harness.core.verdicts import Failure, Verdict
from harness.targets.backends.tosa_modules import TosaNode, tosa_nodes

_VELA_INPUT = "out.tosa"
_VELA_OUTPUT = "out_vela.npz"
# Together these make a delegate what it is.
_BLOCKS = ("cmd_data", "weight_data")

_watchers: list["VelaInputs"] = []


@dataclass(frozen=True)
class VelaInput:
    """One delegate's TOSA graph, the nodes behind its tensors, and the stream made of it."""

    graph: bytes
    nodes: dict[str, TosaNode]
    stream: bytes


class VelaInputs:
    """The TOSA graphs that Vela was seen to compile, filed under what it made of them."""

    def __init__(self) -> None:
        self._inputs: dict[tuple[bytes, ...], VelaInput] = {}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Record every graph that Vela compiles within this context."""
        _install_hook()
        _watchers.append(self)
        try:
            with _temporary_paths_without_spaces():
                yield
        finally:
            _watchers.clear()

    def input_of(self, blob: bytes) -> VelaInput:
        """Return what a delegate's `blob` was made from. Raises Failure if none was seen."""
        try:
            return self._inputs[tuple(map(Blob(blob).block, _BLOCKS))]
        except (KeyError, EmulatorError) as error:
            cause = error if isinstance(error, EmulatorError) else "Vela was not seen compiling it"
            message = f"A delegate cannot be compared with its TOSA graph: {cause}"
            raise Failure(Verdict.INFRA_ERROR, message) from None

    def take(self, output: Path) -> None:
        """Record the graph from which Vela made the file `output`."""
        with np.load(output) as compiled:
            key = tuple(compiled[name].tobytes() for name in _BLOCKS)
        graph = (output.parent.parent / _VELA_INPUT).read_bytes()
        self._inputs[key] = VelaInput(graph, _nodes_being_compiled(), key[0])


def _nodes_being_compiled() -> dict[str, TosaNode]:
    """Read the graph in the running `EthosUBackend.preprocess`, which its passes have rewritten."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_qualname != "EthosUBackend.preprocess":
        frame = frame.f_back
    program = frame.f_locals.get("edge_program") if frame else None
    return {} if program is None else tosa_nodes(program.graph)


@functools.cache
def _install_hook() -> None:
    """Install the audit hook, once for each process, since it cannot be removed."""
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not _watchers:
        return
    path, _, flags = arguments
    if str(path).endswith(_VELA_OUTPUT) and not flags & (os.O_WRONLY | os.O_RDWR):
        # Taken off the list meanwhile, or our own reading would come back here.
        watcher = _watchers.pop()
        try:
            watcher.take(Path(path))
        except (OSError, KeyError):
            pass  # Vela made nothing, and ExecuTorch is about to say so.
        finally:
            _watchers.append(watcher)


@contextlib.contextmanager
def _temporary_paths_without_spaces() -> Iterator[None]:
    """Avoid a temporary folder with a space, at which ExecuTorch would split Vela's arguments."""
    chosen = tempfile.gettempdir()
    if " " in chosen:
        tempfile.tempdir = "/tmp"
    try:
        yield
    finally:
        tempfile.tempdir = chosen
