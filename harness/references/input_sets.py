"""Chooses the input sets that a program is run on, and says what they leave untested."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from harness.core.verdicts import Failure, Stage, Verdict
from harness.graphs.model import Arguments, Example, ModelUnderTest, derived_examples
from harness.graphs.tensors import filled_like, leaves, to_value, to_values, with_leaves
from harness.references.repeatability import repeatable_outputs, require_no_random_operator
from harness.references.undefined import UndefinedAnswers

# Constant inputs are varied apart, since a closed gate can hide a mask. More than this share sets.
_MOST_VARIED_SETS = 4


class _Inadmissible(Exception):
    """Inputs that the harness made up lie outside the module's domain. The message says why."""


class InputSets:
    """A model's own examples, and those derived from them that its module admits.

    Attributes:
        examples: The sets to run.
        notes: A sentence for each set that was dropped, and for the inputs that never vary.
    """

    def __init__(self, model: ModelUnderTest, exported: ExportedProgram, seed: int) -> None:
        require_no_random_operator(exported)
        self._module = model.module
        self._given = model.examples[0].arguments
        placeholders = exported.graph.find_nodes(op="placeholder")
        specs = zip(exported.graph_signature.input_specs, placeholders, strict=True)
        inputs: list[Node] = [node for spec, node in specs if spec.kind.name == "USER_INPUT"]
        self._names = [str(node.target) for node in inputs]
        # Export's stand-in for each input, whose dynamic sizes are symbols.
        self._traced = [node.meta.get("val") for node in inputs]
        self._ranges = exported.range_constraints
        self._undefined = UndefinedAnswers(exported)
        self.examples = list(model.examples)
        for example in self.examples:
            self.require_defined(example)
        self.notes: list[str] = []
        if model.derive:
            generator = torch.Generator().manual_seed(seed)
            for example in derived_examples(self._given, exported, generator):
                try:
                    self._outputs(example.arguments)
                    self.examples.append(example)
                except _Inadmissible as reason:
                    self.notes.append(f"The input set '{example.label}' was dropped: {reason}.")
            self._vary_constants(generator)
        if fixed := [self._describe(number) for number in self._never_varied()]:
            self.notes.append(
                f"No input set varies {', '.join(fixed)}, so a program that ignores "
                f"{'it' if len(fixed) == 1 else 'them'} could pass."
            )

    def require_fit(self, arguments: Arguments) -> None:
        """Refuse inputs that the exported program was not made for.

        Raises:
            Failure: An `invalid_case` that names the input.
        """
        found = leaves(arguments)
        if len(found) != len(self._traced):
            raise Failure(Verdict.INVALID_CASE, "These inputs differ in number from the first ones")
        symbols: dict[Any, int] = {}
        for number, (value, first) in enumerate(zip(found, leaves(self._given), strict=True)):
            if problem := self._misfit(value, first, self._traced[number], symbols):
                message = (
                    f"The program cannot take {self._describe(number)}: {problem}. "
                    "Give inputs like the first ones, or allow for these in dynamic_shapes"
                )
                raise Failure(Verdict.INVALID_CASE, message, stage=Stage.EAGER)

    def require_defined(self, example: Example) -> None:
        """Raise a Failure, an `invalid_case`, if PyTorch defines no one answer for `example`."""
        if cause := self._undefined.cause(example.arguments):
            message = (
                f"PyTorch's answer for the input set '{example.label}' is undefined, since "
                f"{cause}. A device may give another, so choose inputs that avoid this"
            )
            raise Failure(Verdict.INVALID_CASE, message, stage=Stage.EAGER)

    def _misfit(self, value: Any, first: Any, traced: Any, symbols: dict[Any, int]) -> str | None:
        got, wanted = to_value(value).spec, to_value(first).spec
        if (got.kind, got.dtype, len(got.shape)) != (wanted.kind, wanted.dtype, len(wanted.shape)):
            return f"it is {got}, and the first was {wanted}"
        if not isinstance(value, torch.Tensor):
            fixed = not isinstance(traced, torch.SymInt) and value != first
            return f"it is {value!r}, and export fixed it at {first!r}" if fixed else None
        for axis, (size, example) in enumerate(zip(got.shape, wanted.shape, strict=True)):
            lowest = highest = example
            if isinstance(symbol := traced.shape[axis], torch.SymInt):
                lowest, highest = self._bounds(symbol.node.expr, example)
                if symbols.setdefault(symbol.node.expr, size) != size:
                    lowest = highest = symbols[symbol.node.expr]
            if not lowest <= size <= highest:
                allowed = lowest if lowest == highest else f"from {lowest} to {highest}"
                return f"axis {axis} has the size {size}, and must be {allowed}"
        return None

    def _bounds(self, symbol: Any, example: int) -> tuple[int, int]:
        if (bounds := self._ranges.get(symbol)) is None:
            return (example, example) if symbol.is_number else (0, example)
        # Export traces a size as at least 2, and the program takes less all the same.
        lowest = int(bounds.lower) if bounds.lower > 2 else 0
        # Without an upper bound, ExecuTorch plans memory for the example's size.
        return lowest, int(bounds.upper) if bounds.upper.is_Integer else example

    def _outputs(self, arguments: Arguments) -> list[Any]:
        try:
            outputs = repeatable_outputs(self._module, arguments)
        except Failure:
            raise
        except Exception as error:
            raise _Inadmissible(f"the module raises {type(error).__name__} on it") from error
        if not is_finite(outputs):
            raise _Inadmissible("the module returns NaN or infinity on it")
        if cause := self._undefined.cause(arguments):
            raise _Inadmissible(f"PyTorch's answer is undefined, since {cause}")
        return outputs

    def _vary_constants(self, generator: torch.Generator) -> None:
        """Add sets for the inputs of one value, which no shuffle can change."""
        constant = [number for number, leaf in enumerate(leaves(self._given)) if _is_constant(leaf)]
        for start in range(min(len(constant), _MOST_VARIED_SETS)):
            arguments, varied = self._given, []
            outputs = to_values(repeatable_outputs(self._module, arguments))
            for number in constant[start::_MOST_VARIED_SETS]:
                try:
                    arguments, outputs = self._varied(arguments, outputs, number, generator)
                    varied.append(self._names[number])
                except _Inadmissible as reason:
                    self.notes.append(
                        f"The input set that varies {self._describe(number)} was dropped: {reason}."
                    )
            if varied:
                self.examples.append(Example(f"{', '.join(varied)} varied", arguments, False))

    def _varied(
        self, arguments: Arguments, outputs: object, number: int, generator: torch.Generator
    ) -> tuple[Arguments, Any]:
        """Vary one input in a way that the module admits, and if possible one that it notices."""
        admitted, reasons = [], []
        flat = leaves(arguments)
        for variant in _variants(flat[number], generator):
            tried = with_leaves(arguments, [*flat[:number], variant, *flat[number + 1 :]])
            try:
                admitted.append((tried, to_values(self._outputs(tried))))
            except _Inadmissible as reason:
                reasons.append(reason)
                continue
            if admitted[-1][1] != outputs:
                return admitted[-1]
        if not admitted:
            raise reasons[0] if reasons else _Inadmissible("its dtype holds no value near it")
        return admitted[0]

    def _never_varied(self) -> Iterator[int]:
        sets = [leaves(example.arguments) for example in self.examples]
        for number, (first, *others) in enumerate(zip(*sets, strict=True)):
            # Export builds any other value into the program, so that it is no input there.
            is_input = isinstance(self._traced[number], torch.Tensor | torch.SymInt)
            value = to_value(first)
            if is_input and value.data and all(to_value(other) == value for other in others):
                yield number

    def _describe(self, number: int) -> str:
        return f"input {number} ({self._names[number]})"


def is_finite(outputs: Sequence[Any]) -> bool:
    """Return whether no tensor among `outputs` holds NaN or infinity."""
    floats = [leaf for leaf in outputs if torch.is_tensor(leaf) and leaf.is_floating_point()]
    # The 8-bit floats have no `isfinite`.
    return all((leaf.float() if leaf.itemsize == 1 else leaf).isfinite().all() for leaf in floats)


def _is_constant(leaf: object) -> bool:
    if not isinstance(leaf, torch.Tensor) or leaf.numel() == 0:
        return False
    flat = to_value(leaf).array.ravel()
    return bool((flat == flat[0]).all())


def _variants(constant: torch.Tensor, generator: torch.Generator) -> Iterator[torch.Tensor]:
    """Yield copies with another value in about half the elements, the most plausible first."""
    count = constant.numel()
    changed = torch.rand(count, generator=generator) < 0.5
    # A mask keeps its first element, as a padded sequence would. The last one always changes.
    changed[0], changed[-1] = False, True
    value = constant.reshape(-1)[0].item()
    for other in _other_values(value, count):
        if isinstance(other, int) and constant.dtype is not torch.bool:
            limits = torch.iinfo(constant.dtype)
            if not limits.min <= other <= limits.max:
                continue
        pair = torch.tensor([value, other], dtype=constant.dtype)
        flat = pair.view(torch.uint8).reshape(2, -1)[changed.long()].reshape(-1).view(pair.dtype)
        variant = filled_like(constant, flat)
        if to_value(variant) != to_value(constant):
            yield variant


def _other_values(value: complex, count: int) -> Sequence[complex]:
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        return [1, -1] if value == 0 else [value - 1, value + 1, 0]
    if value == 0:
        return [1.0, -1.0, 0.5]
    # Ones are most often a mask, and a single one a factor, which zero would silence.
    nearby = [value / 2, value * 2]
    return [0.0, *nearby] if value == 1 and count > 1 else [*nearby, 0.0]
