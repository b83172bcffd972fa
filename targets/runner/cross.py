"""`etconform build-runner`: builds the runner for boards."""

import argparse
import filecmp
import importlib.metadata
import importlib.util
import os
import shutil
import sys
import tempfile
from pathlib import Path

from fvp.process import run_process
from harness.core.cache import trusted_folder
from harness.core.errors import UsageError
from harness.core.limits import PROGRAM, read_limited
from harness.core.ownership import require_replaceable
from harness.targets.runner import build

LINUX = "aarch64-linux"
PLATFORMS = (LINUX, "aarch64-android")
_COMPILER = "aarch64-linux-gnu-g++"
# What Samsung's own build script compiles ExecuTorch for.
_ANDROID_OPTIONS = ("-DANDROID_ABI=arm64-v8a", "-DANDROID_PLATFORM=android-28")
_DOWNLOAD_DEADLINE = 900.0


def command(parser: argparse.ArgumentParser, argv: list[str]) -> int:
    """Build the runner for boards

    Boards of that platform then use it, unless the lab file names another.
    """
    parser.add_argument("platform", choices=PLATFORMS)
    parser.add_argument(
        "--executorch",
        metavar="DIR",
        type=Path,
        help=f"an ExecuTorch install for the board; {LINUX} downloads the wheel without it",
    )
    parser.add_argument("--ndk", metavar="DIR", type=Path, help="default: ANDROID_NDK_ROOT")
    parser.add_argument("--out", metavar="DIR", type=Path, help="default: in the cache")
    options = parser.parse_args(argv)
    folder = (options.out or built_runner(options.platform).parent).absolute()
    try:
        if options.platform == LINUX:
            _build_for_linux(options.executorch, folder)
        else:
            _build_for_android(options.executorch, options.ndk, folder)
    except build.BuildFailure as failure:
        message = f"The runner did not build for {options.platform}:\n{failure.reason}"
        raise UsageError(message) from None
    print(folder / build.BINARY)
    return 0


def built_runner(platform: str) -> Path:
    """Return the default path of the runner for `platform`, these sources and this ExecuTorch."""
    name = f"{platform}-{_executorch_version()}-{build.sources_digest()[:8]}"
    return trusted_folder("board-runner") / name / build.BINARY


def wheel_folder() -> Path:
    """Return where the aarch64 wheel's `executorch` folder is kept."""
    return trusted_folder("aarch64-wheel") / _executorch_version() / "executorch"


def _build_for_linux(executorch: Path | None, folder: Path) -> None:
    compiler = shutil.which(_COMPILER)
    if compiler is None:
        raise UsageError(f"{_COMPILER} is not on PATH. Install g++-aarch64-linux-gnu")
    root = executorch.absolute() if executorch else _downloaded_wheel()
    options = [
        f"-Dexecutorch_DIR={_package_folder(root)}",
        *("-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64"),
        f"-DCMAKE_CXX_COMPILER={compiler}",
        # CXXFLAGS and LDFLAGS are meant for this machine.
        *("-DCMAKE_CXX_FLAGS=", "-DCMAKE_EXE_LINKER_FLAGS=-s"),
    ]
    _build(root, options, folder)


def _build_for_android(executorch: Path | None, ndk: Path | None, folder: Path) -> None:
    named = ndk or os.environ.get("ANDROID_NDK_ROOT") or os.environ.get("ANDROID_NDK_HOME")
    if not named:
        raise UsageError("The NDK is needed. Name its folder with --ndk or ANDROID_NDK_ROOT")
    toolchain = Path(named).absolute() / "build" / "cmake" / "android.toolchain.cmake"
    if not toolchain.is_file():
        raise UsageError(f"{named} is no Android NDK: it has no {toolchain}. Name the NDK's folder")
    if executorch is None:
        raise UsageError(
            "No wheel holds ExecuTorch for Android. In a checkout, run `backends/samsung/build.sh "
            "-b android`, and name its build_samsung_android folder with --executorch"
        )
    root = executorch.absolute()
    options = [
        f"-Dexecutorch_DIR={_package_folder(root)}",
        f"-DCMAKE_TOOLCHAIN_FILE={toolchain}",
        *_ANDROID_OPTIONS,
        # The NDK would otherwise look for packages in its own folder alone.
        "-DCMAKE_FIND_ROOT_PATH_MODE_PACKAGE=BOTH",
        *("-DCMAKE_CXX_FLAGS=", "-DCMAKE_EXE_LINKER_FLAGS=-s"),
    ]
    _build(root, options, folder)
    if not any(root.glob("lib*/libenn_backend.*")):
        print(f"{root} has no ENN back end, so Exynos programs will not run", file=sys.stderr)


def _build(root: Path, options: list[str], folder: Path) -> None:
    if absent := build.missing_cmake():
        raise UsageError(absent)
    _require_only_our_runner(root, folder)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        binary = build.compile_runner(Path(scratch), root, *options)
        for library in build.libraries_of(binary, root):
            Path(shutil.copy(library, scratch)).replace(folder / library.name)
        # Last, so that a runner which is there is whole.
        binary.replace(folder / build.BINARY)


def _require_only_our_runner(root: Path, folder: Path) -> None:
    """Refuse a folder in which the runner or one of its libraries would replace another's file."""
    owner, binary = "from `etconform build-runner`", folder / build.BINARY
    require_replaceable(folder, [build.BINARY], _is_our_runner, owner)
    earlier = build.linked_libraries(binary, folder.glob("*.so*")) if binary.exists() else []
    libraries = {path.name: path for path in root.glob("lib*/*.so*")}

    def is_ours(path: Path) -> bool:
        # An interrupted build leaves copies of the libraries, and no runner that names them.
        return path in earlier or filecmp.cmp(path, libraries[path.name], shallow=False)

    require_replaceable(folder, libraries, is_ours, owner)


def _is_our_runner(path: Path) -> bool:
    data = read_limited(path, PROGRAM)
    return data.startswith(b"\x7fELF") and f"usage: {build.BINARY} ".encode() in data


def _package_folder(root: Path) -> Path:
    found = sorted(root.glob("lib*/cmake/*/executorch-config.cmake"))
    if not found:
        raise UsageError(
            f"{root} is no ExecuTorch install: it has no lib/cmake/*/executorch-config.cmake. "
            "Name the folder that `cmake --install` filled, or a wheel's `executorch` folder"
        )
    return found[0].parent


def _downloaded_wheel() -> Path:
    root = wheel_folder()
    if root.is_dir():
        return root
    wanted = f"executorch=={_executorch_version()}"
    print(f"Downloading {wanted} for aarch64", file=sys.stderr)
    root.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
        words = [*_installer(), "--no-deps", "--only-binary=:all:", "--target", scratch, wanted]
        finished = run_process(words, _DOWNLOAD_DEADLINE)
        if finished.status != 0:
            said = "\n".join(finished.output.strip().splitlines()[-5:])
            remedy = "Unpack the wheel yourself, and name its `executorch` folder with --executorch"
            raise UsageError(f"{wanted} could not be downloaded. {remedy}.\n{said}")
        Path(scratch, "executorch").rename(root)
    return root


def _installer() -> list[str]:
    if importlib.util.find_spec("pip"):
        platform = "--platform=manylinux_2_28_aarch64"
        return [sys.executable, "-m", "pip", "install", "--no-compile", platform]
    if uv := build.find_tool("uv"):
        platform = "--python-platform=aarch64-manylinux_2_28"
        return [uv, "pip", "install", f"--python={sys.executable}", platform]
    raise UsageError("pip or uv is needed to download the wheel. Install one, or give --executorch")


def _executorch_version() -> str:
    try:
        return importlib.metadata.version("executorch").partition("+")[0]
    except importlib.metadata.PackageNotFoundError:
        # A lab host that only replays bundles need not have it.
        return build.DEFAULT_EXECUTORCH
