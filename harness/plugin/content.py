"""Digests of the toolchain and of the tests' own files, which `--resume` must find unchanged."""

import ast
import contextlib
import hashlib
import importlib.util
import sys
import sysconfig
import time
from collections.abc import Iterable, Iterator
from importlib.metadata import entry_points
from pathlib import Path

from harness.core.cache import digest_store
from harness.core.installed import OURS, TOOLCHAIN, in_site_packages
from harness.core.toolchain_files import package
from harness.reports.run_file import PACKAGE_PREFIX, Content
from harness.results.expectations import FOLDER as EXPECTATIONS_FOLDER

_PACKAGES = ("torch", *TOOLCHAIN, *OURS)
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


def package_digests() -> Content:
    """Digest the toolchain, etconform, and any installed package that adds targets or suites."""
    added = {
        point.module.partition(".")[0]
        for group in ("etconform.targets", "etconform.suites")
        for point in entry_points(group=group)
        if point.dist and in_site_packages(str(point.dist.locate_file("")))
    }
    # One release has other files on another platform, and a run may span several.
    platform = f"{sysconfig.get_platform()}, {sys.implementation.cache_tag}"
    digests: Content = {}
    for name in sorted({*_PACKAGES, "harness.suites", *added}):
        contents = package(name).contents(digest_store())
        digests[f"{PACKAGE_PREFIX}{name} ({platform})"] = contents.digest if contents else None
    return digests


def content_now(recorded: Content, root: Path) -> Content:
    """Digest again what a run `recorded`, under `root`. A package that it lacks gets None."""
    files = {name: _digest(root / name) for name in recorded if not name.startswith(PACKAGE_PREFIX)}
    packages = package_digests().items()
    return files | {name: digest if name in recorded else None for name, digest in packages}


class ProjectFiles:
    """Finds the user's files that the tests depend on, and digests each once, by path in `root`."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._began = time.time()
        self._files: set[Path] = set()
        # Both are the script that started pytest.
        self._modules = {"__main__", "__mp_main__"}

    def after_collection(self, tests: Iterable[Path]) -> Content:
        """Digest the test files, their expectations and conftest files, and what they import."""
        files = set(tests)
        for folder in {path.parent for path in files}:
            files.add(folder / EXPECTATIONS_FOLDER)
            # Even those that are absent, so that a new one is a change.
            above = [path for path in folder.parents if path.is_relative_to(self._root)]
            files.update(path / "conftest.py" for path in (folder, *above))
        return self._digests([*files, *self._newly_imported()])

    def after_test(self) -> Content:
        """Digest the modules that a test imported, unless the run itself generated them."""
        files = self._newly_imported()
        return self._digests([path for path in files if path.stat().st_mtime < self._began])

    def _newly_imported(self) -> Iterator[Path]:
        names = sys.modules.keys() - self._modules
        self._modules |= names
        for name in names:
            # Not getattr, which would wake a lazy module.
            file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
            if isinstance(file, str) and _is_users(name, file) and Path(file).is_file():
                yield Path(file).absolute()

    def _digests(self, pending: list[Path]) -> Content:
        content: Content = {}
        while pending:
            if (path := pending.pop()) not in self._files:
                self._files.add(path)
                name = path.relative_to(self._root) if path.is_relative_to(self._root) else path
                content[str(name)] = _digest(path)
                pending += _imported_by(path)
        return content


def _is_users(module: str, path: str) -> bool:
    return not (
        module.partition(".")[0] in _PACKAGES
        or in_site_packages(path)
        or Path(path).is_relative_to(_STANDARD_LIBRARY)
    )


def _imported_by(path: Path) -> Iterator[Path]:
    """Yield the user's files that `path` imports, even in a `forward` that another process runs."""
    try:
        tree = ast.parse(path.read_bytes() if path.suffix == ".py" else b"")
    except (OSError, SyntaxError, ValueError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _absolute_import(alias.name)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                name = f"{node.module}.{alias.name}" if node.module else alias.name
                if node.level:
                    folder = path.parents[min(node.level, len(path.parents)) - 1]
                    yield from _modules_within(folder, name.split("."))
                else:
                    yield from _absolute_import(name)


def _absolute_import(name: str) -> Iterator[Path]:
    top, *below = name.split(".")
    with contextlib.suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(top):
            if spec.has_location and spec.origin and _is_users(top, spec.origin):
                yield Path(spec.origin).absolute()
            for folder in spec.submodule_search_locations or ():
                if _is_users(top, folder):
                    yield from _modules_within(Path(folder).absolute(), below)


def _modules_within(folder: Path, names: list[str]) -> Iterator[Path]:
    for name in names:
        yield from filter(Path.is_file, (folder / f"{name}.py", folder / name / "__init__.py"))
        folder /= name


def _digest(path: Path) -> str:
    """Digest a file, or the files directly within a folder, leaving out editors' hidden ones."""
    if path.is_dir():
        files = sorted(file for file in path.glob("[!.]*") if file.is_file())
        listing = ascii([(file.name, _digest(file)) for file in files])
        return hashlib.sha256(listing.encode()).hexdigest()
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "absent"
