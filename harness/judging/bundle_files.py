"""Saves and loads bundles. docs/formats.md describes the layout."""

import contextlib
import hashlib
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Final

from harness.core import limits
from harness.core.errors import UsageError
from harness.core.limits import output_limit, read_limited
from harness.core.ownership import require_replaceable
from harness.core.stored import parse_json, validated
from harness.core.values import Spec, Value, Values
from harness.interfaces.backend import Estimates
from harness.judging.bundle import (
    Bundle,
    InputSet,
    Probes,
    Reference,
)
from harness.judging.bundle_manifest import (
    BundleManifest,
    StoredDataFile,
    StoredInputSet,
    StoredProbes,
    StoredValue,
    data_path,
)

FORMAT: Final = 2
MANIFEST = "bundle.json"
PROGRAM = "program.pte"
PROBES = "probes"
_OWNER = "a file of a bundle, as it was saved"
_FOLDERS = ("inputs", "expected", "references", "data", PROBES)
_REMEDY = "Save the bundle again, in a new folder"

# The contents of a folder, by paths with forward slashes.
Files = dict[str, bytes]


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


def _checksums(manifest: BundleManifest, folder: Path) -> dict[Path, str]:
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
    files |= {data_path(number): data for number, data in enumerate(bundle.data.values())}

    def add(values: Values, folder: str) -> tuple[StoredValue, ...]:
        files.update(value_files(values, folder))
        return tuple(
            StoredValue(spec=value.spec, sha256=hashlib.sha256(value.data).hexdigest())
            for value in values
        )

    sets = tuple(
        StoredInputSet(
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
            tolerance=input_set.tolerance,
        )
        for number, input_set in enumerate(bundle.sets)
    )
    probes = None
    if bundle.probes is not None:
        probed = bundle_files(bundle.probes.bundle)
        files |= {f"{PROBES}/{name}": data for name, data in probed.items()}
        sha256 = hashlib.sha256(probed[MANIFEST]).hexdigest()
        probes = StoredProbes(sha256=sha256, layers=bundle.probes.layers, basis=bundle.probes.basis)
    manifest = BundleManifest(
        format=FORMAT,
        provenance=bundle.provenance,
        program_sha256=bundle.program_sha256,
        rules=bundle.rules,
        tosa_rule=bundle.tosa_rule,
        delegation_problem=bundle.delegation_problem,
        expected_from=bundle.expected_from,
        method_rules=dict(bundle.method_rules),
        data=tuple(
            StoredDataFile(name=name, sha256=hashlib.sha256(data).hexdigest())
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


def _read_manifest(folder: Path) -> BundleManifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise UsageError(f"{folder} is not a bundle: it has no {MANIFEST}. Name a bundle's folder")
    return _parse_manifest(read_limited(path, limits.BUNDLE_MANIFEST), path)


def _parse_manifest(data: bytes, path: Path) -> BundleManifest:
    limits.BUNDLE_MANIFEST.check(len(data), path)
    return validated(BundleManifest, parse_json(data, path, _REMEDY), path, FORMAT)


def _require_size(path: Path, size: int, spec: Spec) -> None:
    if size != spec.nbytes:
        raise UsageError(f"{path} does not have the size of {spec}. {_REMEDY}")


def _with_data(manifest: BundleManifest, read: Callable[[str], bytes], folder: Path) -> Bundle:
    def checked(name: str, sha256: str) -> bytes:
        data = read(name)
        if hashlib.sha256(data).hexdigest() != sha256:
            raise UsageError(f"{folder / name} has changed since it was saved. {_REMEDY}")
        return data

    def load(files: tuple[StoredValue, ...], place: str) -> Values:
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
            input_set.tolerance,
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


def _misfit(shipped: BundleManifest, probes: StoredProbes, probed: BundleManifest) -> str | None:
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
