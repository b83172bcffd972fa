"""Builds the C++ runner on first use, once for each toolchain."""

import errno
import functools
import hashlib
import importlib.util
import logging
import os
import shlex
import shutil
import sysconfig
import tempfile
from collections.abc import Iterable
from pathlib import Path

from fvp.process import run_process
from harness.core.cache import spare_folder, trusted_folder
from harness.core.verdicts import Failure, Verdict

logger = logging.getLogger(__name__)

SOURCES = (Path(__file__).parents[2] / "runtime").resolve()
BINARY = "etconform_runner"
DEFAULT_EXECUTORCH = "1.6.0"
_BUILD_DEADLINE = 600.0
# Places in the cache where this process has failed to build.
_unwritable: set[Path] = set()


class BuildFailure(Failure):
    """CMake or the compiler failed. `reason` holds the last lines of its `output`."""

    def __init__(self, output: str) -> None:
        self.reason = "\n".join(output.strip().splitlines()[-15:])
        advice = "The runner did not build. It needs a C++17 compiler, which CXX can name."
        super().__init__(Verdict.INFRA_ERROR, f"{advice}\n{self.reason}", output)
        # Pickle calls the class with these.
        self.args = (output,)


def missing_tools() -> str | None:
    """Return what the build lacks and how to get it, or None if it lacks nothing."""
    if _compiler() is None:
        named = os.environ.get("CXX")
        cause = (
            f"CXX names '{named}', which was not found" if named else "no C++ compiler was found"
        )
        return f"{cause}; install g++ or clang++, or name yours in CXX"
    if executorch_root() is None:
        remedy = f"run `pip install executorch=={DEFAULT_EXECUTORCH}`"
        return f"ExecuTorch's C++ libraries were not found; {remedy}"
    return missing_cmake()


def missing_cmake() -> str | None:
    """Return how to install CMake or Ninja, or None if both are installed."""
    absent = next((tool for tool in ("cmake", "ninja") if find_tool(tool) is None), None)
    return absent and f"{absent} was not found; run `pip install {absent}`"


def runner_path() -> Path:
    """Return the runner for the installed ExecuTorch, building it if need be. Raises Failure."""
    root, compiler = executorch_root(), _compiler()
    if root is None or compiler is None:
        raise Failure(Verdict.NOT_RUN, f"The runner cannot be built: {missing_tools()}")
    within = Path(_toolchain_key(root, compiler), BINARY)
    binary = trusted_folder("runner") / within
    if os.access(binary, os.X_OK):
        return binary
    if binary not in _unwritable:
        try:
            _build_once(binary, root)
            return binary
        except OSError:
            pass
        except BuildFailure as failure:
            if not any(os.strerror(code) in failure.log for code in (errno.ENOSPC, errno.EDQUOT)):
                raise
        _unwritable.add(binary)
    try:
        spare = spare_folder() / "runner" / within
        _build_once(spare, root)
    except OSError as error:
        raise Failure(
            Verdict.INFRA_ERROR,
            f"The runner can be built neither in {binary.parent} nor in a temporary folder: "
            f"{error}. Name a writable folder in ETCONFORM_CACHE",
        ) from None
    return spare


def _build_once(binary: Path, root: Path) -> None:
    from filelock import FileLock  # Slow to import, and needed once for each toolchain.

    if absent := missing_tools():
        raise Failure(Verdict.NOT_RUN, f"The runner cannot be built: {absent}")
    binary.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(binary.with_suffix(".lock"), timeout=3 * _BUILD_DEADLINE):
        if os.access(binary, os.X_OK):
            return
        with tempfile.TemporaryDirectory(dir=binary.parent) as folder:
            # A rename is atomic, so nobody ever starts half a binary.
            compile_runner(Path(folder), root).replace(binary)


def compile_runner(folder: Path, root: Path, *options: str) -> Path:
    """Build the runner in `folder` with further CMake `options`, and return it.

    Raises:
        BuildFailure: CMake or the compiler failed.
    """
    logger.info("Building the runner in %s, against %s", folder, root)
    _cmake(
        *("-S", str(SOURCES), "-B", str(folder), "-G", "Ninja"),
        f"-DCMAKE_MAKE_PROGRAM={find_tool('ninja')}",
        f"-DCMAKE_PREFIX_PATH={root}",
        "-DCMAKE_BUILD_TYPE=MinSizeRel",
        *options,
    )
    _cmake("--build", str(folder))
    return folder / BINARY


def libraries_of(binary: Path, root: Path) -> list[Path]:
    """Return the shared libraries of the ExecuTorch at `root` that `binary` needs."""
    return linked_libraries(binary, root.glob("lib*/*.so*"))


def linked_libraries(binary: Path, candidates: Iterable[Path]) -> list[Path]:
    """Return those of `candidates` that `binary` names, itself or through one of them."""
    libraries = sorted(path for path in candidates if path.is_file())
    used = [binary]
    for file in used:
        data = file.read_bytes()
        used += [
            path for path in libraries if path.name.encode() + b"\0" in data and path not in used
        ]
    return used[1:]


@functools.cache
def host_libraries(binary: Path) -> list[Path]:
    """Return the shared libraries of the installed ExecuTorch that `binary` needs."""
    root = executorch_root()
    return [] if root is None else libraries_of(binary, root)


def sources_digest() -> str:
    """Return a hash of the runner's C++ sources and its build file."""
    digest = hashlib.sha256()
    for source in [SOURCES / "CMakeLists.txt", *sorted((SOURCES / "src").iterdir())]:
        digest.update(source.name.encode() + source.read_bytes())
    return digest.hexdigest()


def file_sha256(path: Path) -> str:
    """Return the hash of the runner or firmware at `path`, or nothing if it cannot be read."""
    try:
        status = path.stat()
        return _sha256(path, status.st_size, status.st_mtime_ns)
    except OSError:
        return ""


@functools.cache
def _sha256(path: Path, size: int, modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _cmake(*arguments: str) -> None:
    finished = run_process([str(find_tool("cmake")), *arguments], _BUILD_DEADLINE)
    if finished.status != 0:
        raise BuildFailure(finished.output)


def _toolchain_key(root: Path, compiler: Path) -> str:
    digest = hashlib.sha256(sources_digest().encode())
    digest.update(repr([os.environ.get(name) for name in ("CXX", "CXXFLAGS", "LDFLAGS")]).encode())
    # The binary finds the libraries by path, so where they are counts as well as what they are.
    for file in [compiler, *sorted((root / "lib").glob("libexecutorch*"))]:
        status = file.stat()
        digest.update(repr((str(file), status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()[:16]


def executorch_root() -> Path | None:
    """Return the installed ExecuTorch's folder, or None if it has no C++ libraries."""
    spec = importlib.util.find_spec("executorch")
    folders = map(Path, spec.submodule_search_locations or []) if spec else ()
    return next((folder for folder in folders if (folder / "lib" / "cmake").is_dir()), None)


def _compiler() -> Path | None:
    named = os.environ.get("CXX", "").strip()
    names = [named, shlex.split(named)[0]] if named else ["c++", "g++", "clang++"]
    return next((Path(path).resolve() for name in names if (path := shutil.which(name))), None)


def find_tool(name: str) -> str | None:
    """Find the program `name`, first beside this Python: the system's CMake is often too old."""
    return shutil.which(name, path=sysconfig.get_path("scripts")) or shutil.which(name)
