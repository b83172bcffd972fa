"""Loads a .pt2, the file that torch.export.save writes, as a module that can be exported again."""

import importlib
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from harness.errors import UsageError
from harness.finding.data import describe
from harness.heavy_imports import heavy_imports
from harness.lowering.graphs import operators
from harness.lowering.tensors import dtype_name, leaves


class Exported(torch.nn.Module):
    """Takes the program's tensors in a row, whichever containers and keywords they were in."""

    def __init__(self, program: ExportedProgram) -> None:
        super().__init__()
        self.program = program.module(check_guards=False)
        self._structure = pytree.treespec_dumps(program.call_spec.in_spec)
        # None for a tensor. Export has fixed the value of all else.
        self._fixed = [
            None if isinstance(value, torch.Tensor) else (value,) for _, value in _inputs(program)
        ]

    def forward(self, *tensors: torch.Tensor) -> Any:
        supply = iter(tensors)
        flat = [next(supply) if fixed is None else fixed[0] for fixed in self._fixed]
        args, kwargs = pytree.tree_unflatten(flat, pytree.treespec_loads(self._structure))
        return self.program(*args, **kwargs)

    def train(self, mode: bool = True) -> Self:
        """An exported program's mode is fixed, and its module refuses to be asked."""
        self.training = mode
        return self


class Program:
    def __init__(self, path: Path) -> None:
        if not zipfile.is_zipfile(path):
            raise UsageError(f"{path} is no exported program. Write it with torch.export.save")
        try:
            with heavy_imports():
                # Defines the operators of a program that is quantized already.
                importlib.import_module("torch.ao.quantization.fx._decomposed")
                with path.open("rb") as file:
                    self._program = torch.export.load(file)
                self.module = Exported(self._program)
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            raise UsageError(
                f"{path} does not load: {cause}\n"
                f"Write it with torch.export.save of torch {torch.__version__}"
            ) from None
        self._fakes = {n: v for n, v in _inputs(self._program) if isinstance(v, torch.Tensor)}
        self.names = list(self._fakes)
        stored = leaves(self._program.example_inputs)
        self.example = tuple(each for each in stored if isinstance(each, torch.Tensor))

    @property
    def is_quantized(self) -> bool:
        names = operators(self._program.graph_module)
        return any(name.startswith("quantized_decomposed.") for name in names)

    def require_fit(self, given: Sequence[tuple[str, torch.Tensor]]) -> None:
        if len(given) != len(self.names):
            raise UsageError(
                f"The program takes {len(self.names)} tensors ({', '.join(self.names)}), "
                f"but --inputs holds {len(given)}"
            )
        for (where, tensor), (name, fake) in zip(given, self._fakes.items(), strict=True):
            ranges = [self._range(size) for size in fake.shape]
            fits = len(ranges) == tensor.dim() and all(
                low <= size <= high for size, (low, high) in zip(tensor.shape, ranges, strict=True)
            )
            if tensor.dtype != fake.dtype or not fits:
                sizes = ", ".join(f"{a:g}" if a == b else f"{a:g} to {b:g}" for a, b in ranges)
                raise UsageError(
                    f"{where} is {describe(tensor)}, but the program's input '{name}' is "
                    f"{dtype_name(fake.dtype)}[{sizes}]. Convert the data, or export again for it"
                )

    def _range(self, size: Any) -> tuple[float, float]:
        if isinstance(size, int):
            return size, size
        bounds = self._program.range_constraints.get(size.node.expr)
        if bounds is None:
            return 0, float("inf")
        # Export traces a dynamic size as at least 2, and the program takes 1 all the same.
        return 1 if bounds.lower <= 2 else float(bounds.lower), float(bounds.upper)


def _inputs(program: ExportedProgram) -> list[tuple[str, Any]]:
    nodes = program.graph.find_nodes(op="placeholder")
    specs = program.graph_signature.input_specs
    return [
        (node.name, getattr(spec.arg, "value", node.meta.get("val")))
        for node, spec in zip(nodes, specs, strict=True)
        if spec.target is None
    ]
