"""Loads a .pt2, the file that torch.export.save writes, as a module that can be exported again."""

import importlib
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from harness.core.errors import UsageError
from harness.core.heavy_imports import heavy_imports
from harness.core.limits import MODEL_FILE
from harness.finding.loading.binding import Slot, assign, require_filled, slots_in
from harness.finding.loading.data import describe
from harness.finding.loading.entries import DataEntry
from harness.finding.loading.sizes import check_file
from harness.graphs.fx import operators
from harness.graphs.tensors import dtype_name, leaves


class Exported(torch.nn.Module):
    """Wraps an exported program so that it takes its tensors in a row, without containers."""

    def __init__(self, program: ExportedProgram) -> None:
        super().__init__()
        self.program = program.module(check_guards=False)
        self._structure = pytree.treespec_dumps(program.call_spec.in_spec)
        # None for a tensor. Export has fixed the value of all else.
        self._fixed = [
            None if isinstance(value, torch.Tensor) else (value,) for value in _inputs(program)
        ]

    def forward(self, *tensors: torch.Tensor) -> Any:
        """Put `tensors` back into the program's own containers and keywords, and call it."""
        supply = iter(tensors)
        flat = [next(supply) if fixed is None else fixed[0] for fixed in self._fixed]
        args, kwargs = pytree.tree_unflatten(flat, pytree.treespec_loads(self._structure))
        return self.program(*args, **kwargs)

    def train(self, mode: bool = True) -> Self:
        """Only note `mode`. An exported program's mode is fixed, and its module would raise."""
        self.training = mode
        return self


class ExportedFile:
    """A loaded .pt2: its `module`, the `example` inputs stored with it, and their `slots`."""

    def __init__(self, path: Path) -> None:
        try:
            check_file(path, MODEL_FILE)
            if not zipfile.is_zipfile(path):
                raise UsageError(f"{path} is no exported program. Write it with torch.export.save")
            with heavy_imports():
                # Defines the operators of a program that is quantized already.
                importlib.import_module("torch.ao.quantization.fx._decomposed")
                with path.open("rb") as file:
                    self._program = torch.export.load(file)
                self.module = Exported(self._program)
        except UsageError:
            raise
        except Exception as error:
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise UsageError(
                f"{path} does not load: {cause}\n"
                f"Write it with torch.export.save of torch {torch.__version__}"
            ) from None
        self.slots = _slots(self._program)
        stored = leaves(self._program.example_inputs)
        self.example = tuple(value for value in stored if isinstance(value, torch.Tensor))

    @property
    def is_quantized(self) -> bool:
        """Say whether the program holds its own quantize steps."""
        names = operators(self._program.graph_module)
        return any(name.startswith("quantized_decomposed.") for name in names)

    def bind(self, entries: Sequence[DataEntry]) -> tuple[torch.Tensor, ...]:
        """Put values from files in the order in which `module` takes them.

        Raises:
            UsageError: One is missing, or is not what the program was exported for.
        """
        assigned = assign(entries, self.slots)
        wanted = [slot for slot in self.slots if slot.is_tensor]
        require_filled(wanted, assigned)
        for slot, entry in assigned.items():
            if not self._fits(entry, slot):
                given = describe(entry.value) if entry.is_tensor else repr(entry.value)
                raise UsageError(
                    f"{entry.where} is {given}, but the program's input '{slot.name}' is "
                    f"{self._describe(slot)}. Convert the data, or export again for it"
                )
        return tuple(assigned[slot].value for slot in wanted)

    def _fits(self, entry: DataEntry, slot: Slot) -> bool:
        given, fake = entry.value, slot.example
        if not (entry.is_tensor and slot.is_tensor):
            return type(given) is type(fake) and given == fake
        ranges = map(self._range, fake.shape)
        return (given.dtype, given.dim()) == (fake.dtype, fake.dim()) and all(
            low <= size <= high for size, (low, high) in zip(given.shape, ranges, strict=True)
        )

    def _describe(self, slot: Slot) -> str:
        if not slot.is_tensor:
            return f"fixed at {slot.example!r}"
        ranges = map(self._range, slot.example.shape)
        sizes = ", ".join(f"{a:g}" if a == b else f"{a:g} to {b:g}" for a, b in ranges)
        return f"{dtype_name(slot.example.dtype)}[{sizes}]"

    def _range(self, size: Any) -> tuple[float, float]:
        if isinstance(size, int):
            return size, size
        bounds = self._program.range_constraints.get(size.node.expr)
        if bounds is None:
            return 0, float("inf")
        # Export traces a dynamic size as at least 2, and the program takes 1 all the same.
        return 1 if bounds.lower <= 2 else float(bounds.lower), float(bounds.upper)


def _slots(program: ExportedProgram) -> list[Slot]:
    """List the inputs under their names in `forward`. Export renames `input` to `input_1`."""
    args, kwargs = pytree.tree_unflatten(_inputs(program), program.call_spec.in_spec)
    signature = program.module_call_graph[0].signature
    names = (signature and signature.forward_arg_names) or [f"args_{n}" for n in range(len(args))]
    arguments = [*zip(names, args, strict=False), *kwargs.items()]
    return [slot for name, value in arguments for slot in slots_in(name, value)]


def _inputs(program: ExportedProgram) -> list[Any]:
    nodes = program.graph.find_nodes(op="placeholder")
    specs = program.graph_signature.input_specs
    return [
        getattr(spec.arg, "value", node.meta.get("val"))
        for node, spec in zip(nodes, specs, strict=True)
        if spec.target is None
    ]
