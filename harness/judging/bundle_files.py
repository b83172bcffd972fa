"""Saves and loads bundles. docs/formats.md describes the layout."""

import contextlib
import hashlib
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Final, Literal, Self

from pydantic import Field, model_validator

from harness.core import limits
from harness.core.errors import UsageError
from harness.core.limits import output_limit, read_limited
from harness.core.ownership import require_replaceable
from harness.core.stored import Items, Record, parse_json, validated
from harness.core.values import Spec, Value, Values
from harness.interfaces.backend import Estimates
from harness.judging.bundle import (
    FORWARD,
    Bundle,
    InputSet,
    OutputRule,
    ProbedLayer,
    Probes,
    Provenance,
    Reference,
)
from harness.judging.rules import Bounded, DeepBounded, QuantizedRule, rule_named

FORMAT: Final = 2
MANIFEST = "bundle.json"
PROGRAM = "program.pte"
PROBES = "probes"
_OWNER = "a file of a bundle, as it was saved"
_FOLDERS = ("inputs", "expected", "references", "data", PROBES)
_REMEDY = "Save the bundle again, in a new folder"

# The contents of a folder, by paths with forward slashes.
Files = dict[str, bytes]


class _StoredValue(Record):
    spec: Spec
    sha256: str


class _StoredInputSet(Record):
    label: str
    in_range: bool
    inputs: Items[_StoredValue]
    expected: Items[_StoredValue] = Field(min_length=1)
    references: dict[Reference, Items[_StoredValue]]
    method: str = FORWARD
    continues: bool = False


class _StoredDataFile(Record):
    name: str
    sha256: str


class _StoredProbes(Record):
    # Of the probed program's own bundle.json.
    sha256: str
    layers: Items[ProbedLayer] = Field(min_length=1)
    basis: Items[Items[str]]


class _BundleManifest(Record):
    format: Literal[1, 2]
    provenance: Provenance
    program_sha256: str
    rules: Items[OutputRule]
    tosa_rule: str | None
    delegation_problem: str | None = None
    expected_from: str | None = None
    method_rules: dict[str, Items[OutputRule]] = {}
    data: Items[_StoredDataFile] = ()
    probes: _StoredProbes | None = None
    why_unprobed: str | None = None
    estimates: Estimates | None = None
    sets: Items[_StoredInputSet] = Field(min_length=1)

    @model_validator(mode="after")
    def _require_consistent_parts(self) -> Self:
        if self.tosa_rule is not None and isinstance(rule_named(self.tosa_rule), Bounded):
            raise ValueError(f"'{self.tosa_rule}' cannot be the rule against the TOSA graph")
        if self.sets[0].continues:
            raise ValueError("the first input set has none before it to continue")
        first_sets: dict[str, _StoredInputSet] = {}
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

    def data_files(self) -> dict[str, _StoredDataFile]:
        """Return each .ptd file's entry, by its path within the bundle."""
        return {_data_path(number): file for number, file in enumerate(self.data)}

    def tensor_files(self) -> Iterator[tuple[str, _StoredValue]]:
        """Yield each .bin file's entry, after its path within the bundle."""
        for number, input_set in enumerate(self.sets):
            places = {"inputs": input_set.inputs, "expected": input_set.expected}
            places |= {f"references/{name}": files for name, files in input_set.references.items()}
            for place, files in places.items():
                for index, file in enumerate(files):
                    yield f"{place}/{number}/{index}.bin", file


def _data_path(number: int) -> str:
    # Numbered, since a tag that names a data file may be any text.
    return f"data/{number}.ptd"


def _require_parts(output: OutputRule, input_set: _StoredInputSet, number: int) -> None:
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


def save_bundle(bundle: Bundle, folder: Path) -> None:
    """Save `bundle` in `folder`, in place of any earlier bundle. See `save_bundle_files`."""
    save_bundle_files(bundle_files(bundle), folder)


def save_bundle_files(files: Mapping[str, bytes], folder: Path) -> None:
    """Write what `bundle_files` returned. An earlier bundle is replaced, and nothing else is.

    Raises:
        UsageError: Something else has one of a bundle's names, or the disk refuses.
    """
    try:
        earlier = replaceable_files(folder)
        require_replaceable(folder, files, earlier.__contains__, _OWNER)
        folder.mkdir(parents=True, exist_ok=True)
        # Written aside first, so that a full disk does not cost the earlier bundle.
        with tempfile.TemporaryDirectory(prefix=".bundle-", dir=folder) as staging:
            write_files(files, Path(staging))
            for path in earlier - {folder / MANIFEST}:
                path.unlink()
                with contextlib.suppress(OSError):
                    for parent in path.relative_to(folder).parents[:-1]:
                        (folder / parent).rmdir()
            # The manifest goes first: it marks the rest as ours, should this be interrupted.
            for name in sorted(files, key=lambda name: (not name.endswith(MANIFEST), name)):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                Path(staging, name).replace(folder / name)
    except OSError as error:
        raise UsageError(f"Cannot save a bundle in {folder}: {error.strerror}") from None


def replaceable_files(folder: Path) -> set[Path]:
    """Find the files of the bundle in `folder`: its manifest, and those that match its checksums.

    Raises:
        UsageError: A link, or any other file, has one of a bundle's names or lies in its folders.
    """
    checksums: dict[Path, str] = {}
    with contextlib.suppress(UsageError):
        manifest = _read_manifest(folder)
        checksums |= _checksums(manifest, folder)
        if manifest.probes is not None:
            checksums |= _checksums(_read_manifest(folder / PROBES), folder / PROBES)

    def is_ours(path: Path) -> bool:
        if path not in checksums:
            return bool(checksums) and path == folder / MANIFEST
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == checksums[path]

    found = [folder / MANIFEST, folder / PROGRAM]
    for name in _FOLDERS:
        found += _files_under(folder / name)
    require_replaceable(folder, (path.relative_to(folder) for path in found), is_ours, _OWNER)
    return {path for path in found if path.exists()}


def _checksums(manifest: _BundleManifest, folder: Path) -> dict[Path, str]:
    files = {PROGRAM: manifest.program_sha256}
    files |= {name: file.sha256 for name, file in manifest.tensor_files()}
    files |= {name: file.sha256 for name, file in manifest.data_files().items()}
    if manifest.probes is not None:
        files[f"{PROBES}/{MANIFEST}"] = manifest.probes.sha256
    return {folder / name: sha256 for name, sha256 in files.items()}


def _files_under(path: Path) -> Iterator[Path]:
    """Yield everything at or below `path` but folders. A link is listed, not followed."""
    if path.is_symlink() or not path.is_dir():
        yield path
    else:
        for child in path.iterdir():
            yield from _files_under(child)


def bundle_files(bundle: Bundle) -> Files:
    """Lay `bundle` out as files, with the manifest last."""
    files = {PROGRAM: bundle.program}
    files |= {_data_path(number): data for number, data in enumerate(bundle.data.values())}

    def add(values: Values, folder: str) -> tuple[_StoredValue, ...]:
        files.update(value_files(values, folder))
        return tuple(
            _StoredValue(spec=value.spec, sha256=hashlib.sha256(value.data).hexdigest())
            for value in values
        )

    sets = tuple(
        _StoredInputSet(
            label=input_set.label,
            in_range=input_set.in_range,
            inputs=add(input_set.inputs, f"inputs/{number}"),
            expected=add(input_set.expected, f"expected/{number}"),
            references={
                name: add(values, f"references/{name}/{number}")
                for name, values in input_set.references.items()
            },
            method=input_set.method,
            continues=input_set.continues,
        )
        for number, input_set in enumerate(bundle.sets)
    )
    probes = None
    if bundle.probes is not None:
        probed = bundle_files(bundle.probes.bundle)
        files |= {f"{PROBES}/{name}": data for name, data in probed.items()}
        sha256 = hashlib.sha256(probed[MANIFEST]).hexdigest()
        probes = _StoredProbes(
            sha256=sha256, layers=bundle.probes.layers, basis=bundle.probes.basis
        )
    manifest = _BundleManifest(
        format=FORMAT,
        provenance=bundle.provenance,
        program_sha256=bundle.program_sha256,
        rules=bundle.rules,
        tosa_rule=bundle.tosa_rule,
        delegation_problem=bundle.delegation_problem,
        expected_from=bundle.expected_from,
        method_rules=dict(bundle.method_rules),
        data=tuple(
            _StoredDataFile(name=name, sha256=hashlib.sha256(data).hexdigest())
            for name, data in bundle.data.items()
        ),
        probes=probes,
        why_unprobed=bundle.why_unprobed,
        estimates=bundle.estimates,
        sets=sets,
    )
    return files | {MANIFEST: (manifest.model_dump_json(indent=1) + "\n").encode()}


def value_files(values: Values, folder: str) -> Files:
    """Lay `values` out as the files 0.bin, 1.bin and so on, in `folder`."""
    return {f"{folder}/{number}.bin": value.data for number, value in enumerate(values)}


def write_files(files: Mapping[str, bytes], folder: Path) -> None:
    """Write new files. Raises UsageError, before writing any, if a file or link is in the way."""
    require_replaceable(folder, files, lambda path: False, "ours to replace")
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("xb") as file:
            file.write(data)


def load_bundle(folder: Path) -> Bundle:
    """Load the bundle in `folder`. Raises UsageError if it is absent, damaged or past a limit."""
    if folder.name == MANIFEST:
        folder = folder.parent
    manifest = _read_manifest(folder)
    specs = {name: file.spec for name, file in manifest.tensor_files()}
    if manifest.probes is not None and (folder / PROBES / MANIFEST).is_file():
        probed = _read_manifest(folder / PROBES)
        specs |= {f"{PROBES}/{name}": file.spec for name, file in probed.tensor_files()}

    def read(name: str) -> bytes:
        path = folder / name
        if not path.is_file():
            raise UsageError(f"{path}: No such file. {_REMEDY}")
        if name in specs:
            _require_size(path, path.stat().st_size, specs[name])
        return read_limited(path, limits.TENSOR if name in specs else limits.PROGRAM)

    return _with_data(manifest, read, folder)


def parse_bundle(read: Callable[[str], bytes], folder: Path) -> Bundle:
    """Load a bundle through `read`, which gives a file by its path within the bundle.

    `folder` is only for messages.
    """
    return _with_data(_parse_manifest(read(MANIFEST), folder / MANIFEST), read, folder)


def estimates_beside(path: Path, program: bytes | memoryview) -> Estimates | None:
    """Return the estimates of the bundle whose `program` is the file `path`, if there is one.

    Raises:
        UsageError: The bundle is damaged.
    """
    if path.name != PROGRAM or not (path.parent / MANIFEST).is_file():
        return None
    manifest = _read_manifest(path.parent)
    is_its_own = manifest.program_sha256 == hashlib.sha256(program).hexdigest()
    return manifest.estimates if is_its_own else None


def _read_manifest(folder: Path) -> _BundleManifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise UsageError(f"{folder} is not a bundle: it has no {MANIFEST}. Name a bundle's folder")
    return _parse_manifest(read_limited(path, limits.BUNDLE_MANIFEST), path)


def _parse_manifest(data: bytes, path: Path) -> _BundleManifest:
    limits.BUNDLE_MANIFEST.check(len(data), path)
    return validated(_BundleManifest, parse_json(data, path, _REMEDY), path, FORMAT)


def _require_size(path: Path, size: int, spec: Spec) -> None:
    if size != spec.nbytes:
        raise UsageError(f"{path} does not have the size of {spec}. {_REMEDY}")


def _with_data(manifest: _BundleManifest, read: Callable[[str], bytes], folder: Path) -> Bundle:
    def checked(name: str, sha256: str) -> bytes:
        data = read(name)
        if hashlib.sha256(data).hexdigest() != sha256:
            raise UsageError(f"{folder / name} has changed since it was saved. {_REMEDY}")
        return data

    def load(files: tuple[_StoredValue, ...], place: str) -> Values:
        values = []
        for number, file in enumerate(files):
            name = f"{place}/{number}.bin"
            values.append(Value(file.spec, checked(name, file.sha256)))
            _require_size(folder / name, len(values[-1].data), file.spec)
        return tuple(values)

    sets = tuple(
        InputSet(
            input_set.label,
            input_set.in_range,
            load(input_set.inputs, f"inputs/{number}"),
            load(input_set.expected, f"expected/{number}"),
            {
                name: load(files, f"references/{name}/{number}")
                for name, files in input_set.references.items()
            },
            input_set.method,
            input_set.continues,
        )
        for number, input_set in enumerate(manifest.sets)
    )
    probes = None
    if (stored := manifest.probes) is not None:
        name = f"{PROBES}/{MANIFEST}"
        inner = _parse_manifest(checked(name, stored.sha256), folder / name)
        if problem := _misfit(manifest, stored, inner):
            raise UsageError(f"{folder / name} does not fit its bundle: {problem}. {_REMEDY}")
        probed = _with_data(inner, lambda name: read(f"{PROBES}/{name}"), folder / PROBES)
        probes = Probes(probed, stored.layers, stored.basis)
    return Bundle(
        checked(PROGRAM, manifest.program_sha256),
        sets,
        manifest.rules,
        manifest.provenance,
        manifest.tosa_rule,
        manifest.delegation_problem,
        expected_from=manifest.expected_from,
        method_rules=manifest.method_rules,
        data={
            file.name: checked(path, file.sha256) for path, file in manifest.data_files().items()
        },
        probes=probes,
        why_unprobed=manifest.why_unprobed,
        estimates=manifest.estimates,
    )


def _misfit(shipped: _BundleManifest, probes: _StoredProbes, probed: _BundleManifest) -> str | None:
    """Say how a probed program's manifest contradicts the shipped program's, if it does."""
    outputs = range(len(probed.rules))
    if probed.probes is not None or probed.method_rules or shipped.method_rules:
        return "only a program of one method has probes"
    if len(outputs) < len(shipped.rules) or len(probed.sets) != len(shipped.sets):
        return "it lacks outputs or input sets"
    if sorted(layer.output for layer in probes.layers) != list(outputs):
        return "each output needs one layer"
    if any(source not in outputs for layer in probes.layers for source in layer.sources):
        return "a layer reads one that does not exist"
    if [len(digests) for digests in probes.basis] != [len(outputs)] * len(probed.sets):
        return "each activation needs one digest"
    for own in probed.sets:
        activations = own.references.get(Reference.ACTIVATIONS, ())
        if [file.spec for file in activations] != [file.spec for file in own.expected]:
            return "its activations are not like its expected outputs"
    return None


def save_outputs(output_sets: tuple[Values, ...], folder: Path) -> None:
    """Write a device's outputs as new files, laid out like a bundle's `expected/`."""
    for number, values in enumerate(output_sets):
        write_files(value_files(values, str(number)), folder)


def load_outputs(bundle: Bundle, folder: Path) -> tuple[Values, ...]:
    """Read the outputs for `bundle` from a folder that is laid out like its `expected/`.

    A missing or extra file is left for the judge to report.

    Raises:
        UsageError: `folder` is no folder, or a file is unreadable or far too large.
    """
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder. Name one laid out like the bundle's expected/")
    output_sets = []
    for number, input_set in enumerate(bundle.sets):
        files = {path.name: path for path in (folder / str(number)).glob("*.bin") if path.is_file()}
        values = [
            Value(
                expected.spec,
                read_limited(files.pop(f"{output}.bin"), output_limit(expected.spec.nbytes)),
            )
            for output, expected in enumerate(input_set.expected)
            if f"{output}.bin" in files
        ]
        if len(values) == len(input_set.expected):
            values += [Value(values[0].spec, b"") for _ in files]
        output_sets.append(tuple(values))
    return tuple(output_sets)
