"""Saves and loads bundles. docs/formats.md describes the layout."""

import hashlib
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from harness.bundle import Bundle, InputSet, OutputRule, Provenance, Reference
from harness.errors import UsageError
from harness.rules.table import Bounded, Steps, rule_named
from harness.stored import Record, parse_json, validated
from harness.values import Spec, Value, Values

FORMAT = 1
MANIFEST = "bundle.json"
PROGRAM = "program.pte"
_FOLDERS = ("inputs", "expected", "references")
_REMEDY = "Save the bundle again"

# The contents of a folder, by paths with forward slashes.
Files = dict[str, bytes]


class _File(Record):
    spec: Spec
    sha256: str


class _Set(Record):
    label: str
    in_range: bool
    inputs: tuple[_File, ...]
    expected: tuple[_File, ...] = Field(min_length=1)
    references: dict[Reference, tuple[_File, ...]]


class _Manifest(Record):
    format: Literal[1]
    provenance: Provenance
    program_sha256: str
    rules: tuple[OutputRule, ...]
    tosa_rule: str | None
    sets: tuple[_Set, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.tosa_rule is not None and isinstance(rule_named(self.tosa_rule), Bounded):
            raise ValueError(f"'{self.tosa_rule}' cannot be the rule against the TOSA graph")
        for each in self.sets:
            if any(
                len(files) != len(self.rules)
                for files in (each.expected, *each.references.values())
            ):
                raise ValueError("the rules and the outputs differ in number")
            if each.references.keys() != self.sets[0].references.keys():
                raise ValueError("the input sets hold different references")
            if (self.tosa_rule is None) == (Reference.PYTORCH_GRAPH in each.references):
                raise ValueError("tosa_rule and the pytorch_graph reference go together")
            for number, output in enumerate(self.rules):
                _require_parts(output, each, number)
        return self


def _require_parts(output: OutputRule, input_set: _Set, number: int) -> None:
    rule = rule_named(output.name)
    if isinstance(rule, Steps) and output.grid is None:
        raise ValueError(f"the rule '{rule.name}' needs a grid")
    if output.grid is not None and not 0 < output.grid.scale < float("inf"):
        raise ValueError(f"{output.grid.scale} is no scale")
    if isinstance(rule, Bounded):
        for name in (Reference.FLOAT64, Reference.BOUND):
            files = input_set.references.get(name)
            if files is None or files[number].spec.shape != input_set.expected[number].spec.shape:
                raise ValueError(f"the rule '{rule.name}' needs the reference '{name}'")


def save_bundle(bundle: Bundle, folder: Path) -> None:
    """Replaces an earlier bundle in `folder`, and nothing else."""
    _clear(folder)
    write_files(bundle_files(bundle), folder)


def bundle_files(bundle: Bundle) -> Files:
    """The manifest comes last, so that a folder which has it has the rest."""
    files = {PROGRAM: bundle.program}

    def add(values: Values, folder: str) -> tuple[_File, ...]:
        files.update(value_files(values, folder))
        return tuple(
            _File(spec=each.spec, sha256=hashlib.sha256(each.data).hexdigest()) for each in values
        )

    sets = tuple(
        _Set(
            label=each.label,
            in_range=each.in_range,
            inputs=add(each.inputs, f"inputs/{number}"),
            expected=add(each.expected, f"expected/{number}"),
            references={
                name: add(values, f"references/{name}/{number}")
                for name, values in each.references.items()
            },
        )
        for number, each in enumerate(bundle.sets)
    )
    manifest = _Manifest(
        format=1,
        provenance=bundle.provenance,
        program_sha256=bundle.program_sha256,
        rules=bundle.rules,
        tosa_rule=bundle.tosa_rule,
        sets=sets,
    )
    return files | {MANIFEST: (manifest.model_dump_json(indent=1) + "\n").encode()}


def value_files(values: Values, folder: str) -> Files:
    return {f"{folder}/{number}.bin": value.data for number, value in enumerate(values)}


def write_files(files: Mapping[str, bytes], folder: Path) -> None:
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def load_bundle(folder: Path) -> Bundle:
    if folder.name == MANIFEST:
        folder = folder.parent
    if not (folder / MANIFEST).is_file():
        raise UsageError(f"{folder} is not a bundle: it has no {MANIFEST}. Name a bundle's folder")

    def read(name: str) -> bytes:
        try:
            return (folder / name).read_bytes()
        except OSError as error:
            raise UsageError(f"{folder / name}: {error.strerror}. {_REMEDY}") from None

    return parse_bundle(read, folder)


def parse_bundle(read: Callable[[str], bytes], folder: Path) -> Bundle:
    """`read` gives a file by its path within the bundle. `folder` is only for messages."""

    def checked(name: str, sha256: str) -> bytes:
        data = read(name)
        if hashlib.sha256(data).hexdigest() != sha256:
            raise UsageError(f"{folder / name} has changed since it was saved. {_REMEDY}")
        return data

    def load(files: tuple[_File, ...], place: str) -> Values:
        values = []
        for number, file in enumerate(files):
            name = f"{place}/{number}.bin"
            values.append(Value(file.spec, checked(name, file.sha256)))
            if len(values[-1].data) != file.spec.nbytes:
                raise UsageError(
                    f"{folder / name} does not have the size of {file.spec}. {_REMEDY}"
                )
        return tuple(values)

    path = folder / MANIFEST
    manifest = validated(_Manifest, parse_json(read(MANIFEST), path, _REMEDY), path, FORMAT)
    sets = tuple(
        InputSet(
            each.label,
            each.in_range,
            load(each.inputs, f"inputs/{number}"),
            load(each.expected, f"expected/{number}"),
            {
                name: load(files, f"references/{name}/{number}")
                for name, files in each.references.items()
            },
        )
        for number, each in enumerate(manifest.sets)
    )
    program = checked(PROGRAM, manifest.program_sha256)
    return Bundle(program, sets, manifest.rules, manifest.provenance, manifest.tosa_rule)


def save_outputs(output_sets: tuple[Values, ...], folder: Path) -> None:
    for number, values in enumerate(output_sets):
        write_files(value_files(values, str(number)), folder)


def load_outputs(bundle: Bundle, folder: Path) -> tuple[Values, ...]:
    """Reads a folder laid out like `expected/`, as it is: what is missing or extra is a finding."""
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder. Name one laid out like the bundle's expected/")
    output_sets = []
    for number, each in enumerate(bundle.sets):
        files = {path.name: path for path in (folder / str(number)).glob("*.bin")}
        values = [
            Value(expected.spec, files.pop(f"{output}.bin").read_bytes())
            for output, expected in enumerate(each.expected)
            if f"{output}.bin" in files
        ]
        if len(values) == len(each.expected):
            values += [Value(values[0].spec, b"") for _ in files]
        output_sets.append(tuple(values))
    return tuple(output_sets)


def _clear(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot save a bundle in {folder}: {error.strerror}") from None
    taken = [name for name in (PROGRAM, *_FOLDERS) if (folder / name).exists()]
    if taken and not (folder / MANIFEST).is_file():
        raise UsageError(f"{folder} holds a {taken[0]} that is no bundle's. Choose another folder")
    for name in _FOLDERS:
        shutil.rmtree(folder / name, ignore_errors=True)
