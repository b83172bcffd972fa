"""What bundle.json holds, and the checks that its parts agree. docs/formats.md lists the keys."""

from collections.abc import Iterator
from typing import Literal, Self

from pydantic import Field, model_validator

from harness.core.stored import Items, Record
from harness.core.values import Spec
from harness.interfaces.backend import Estimates
from harness.judging.bundle import (
    FORWARD,
    OutputRule,
    ProbedLayer,
    Provenance,
    Reference,
)
from harness.judging.rules import Bounded, DeepBounded, QuantizedRule, rule_named
from harness.judging.stated_tolerance import StatedTolerance


class StoredValue(Record):
    """One .bin file."""

    spec: Spec
    sha256: str


class StoredInputSet(Record):
    """One input set, with an entry for each of its files."""

    label: str
    in_range: bool
    inputs: Items[StoredValue]
    expected: Items[StoredValue] = Field(min_length=1)
    references: dict[Reference, Items[StoredValue]]
    method: str = FORWARD
    continues: bool = False
    tolerance: StatedTolerance | None = None


class StoredDataFile(Record):
    """One .ptd file."""

    name: str
    sha256: str


class StoredProbes(Record):
    """The layers of a probed program, whose own bundle lies in a folder beside this file."""

    # Of the probed program's own bundle.json.
    sha256: str
    layers: Items[ProbedLayer] = Field(min_length=1)
    basis: Items[Items[str]]


class BundleManifest(Record):
    """The whole of bundle.json."""

    format: Literal[1, 2]
    provenance: Provenance
    program_sha256: str
    rules: Items[OutputRule]
    tosa_rule: str | None
    delegation_problem: str | None = None
    expected_from: str | None = None
    method_rules: dict[str, Items[OutputRule]] = {}
    data: Items[StoredDataFile] = ()
    probes: StoredProbes | None = None
    why_unprobed: str | None = None
    estimates: Estimates | None = None
    sets: Items[StoredInputSet] = Field(min_length=1)

    @model_validator(mode="after")
    def _require_consistent_parts(self) -> Self:
        if self.tosa_rule is not None and isinstance(rule_named(self.tosa_rule), Bounded):
            raise ValueError(f"'{self.tosa_rule}' cannot be the rule against the TOSA graph")
        if self.sets[0].continues:
            raise ValueError("the first input set has none before it to continue")
        first_sets: dict[str, StoredInputSet] = {}
        for input_set in self.sets:
            rules = {**self.method_rules, FORWARD: self.rules}.get(input_set.method, ())
            first = first_sets.setdefault(input_set.method, input_set)
            if any(
                len(files) != len(rules)
                for files in (input_set.expected, *input_set.references.values())
            ):
                raise ValueError("the rules and the outputs differ in number")
            if input_set.references.keys() != first.references.keys():
                raise ValueError("the input sets hold different references")
            if (self.tosa_rule is None) == (Reference.PYTORCH_GRAPH in input_set.references):
                raise ValueError("tosa_rule and the pytorch_graph reference go together")
            for number, output in enumerate(rules):
                _require_parts(output, input_set, number)
        return self

    def data_files(self) -> dict[str, StoredDataFile]:
        """Return each .ptd file's entry, by its path within the bundle."""
        return {data_path(number): file for number, file in enumerate(self.data)}

    def tensor_files(self) -> Iterator[tuple[str, StoredValue]]:
        """Yield each .bin file's entry, after its path within the bundle."""
        for number, input_set in enumerate(self.sets):
            places = {"inputs": input_set.inputs, "expected": input_set.expected}
            places |= {f"references/{name}": files for name, files in input_set.references.items()}
            for place, files in places.items():
                for index, file in enumerate(files):
                    yield f"{place}/{number}/{index}.bin", file


def data_path(number: int) -> str:
    """Return where the .ptd file `number` lies within a bundle."""
    # Numbered, since a tag that names a data file may be any text.
    return f"data/{number}.ptd"


def _require_parts(output: OutputRule, input_set: StoredInputSet, number: int) -> None:
    rule = rule_named(output.name)
    if isinstance(rule, QuantizedRule) and output.grid is None:
        raise ValueError(f"the rule '{rule.name}' needs a grid")
    if output.grid is not None and not 0 < output.grid.scale < float("inf"):
        raise ValueError(f"{output.grid.scale} is no scale")
    if isinstance(rule, Bounded):
        for name in (Reference.FLOAT64, Reference.BOUND):
            files = input_set.references.get(name)
            if files is None or files[number].spec.shape != input_set.expected[number].spec.shape:
                raise ValueError(f"the rule '{rule.name}' needs the reference '{name}'")
    if isinstance(rule, DeepBounded):
        files = input_set.references.get(Reference.PYTORCH_ERROR)
        if files is None or (files[number].spec.dtype, files[number].spec.shape) != ("float64", ()):
            raise ValueError(f"the rule '{rule.name}' needs the reference 'pytorch_error'")
