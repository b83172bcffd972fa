"""The versions of the tools under test, found without importing them."""

import functools
from importlib.metadata import PackageNotFoundError, version

PACKAGES = ("executorch", "torch", "torchao", "ethos-u-vela", "tosa-tools")


@functools.cache
def toolchain() -> dict[str, str]:
    """Return the versions of etconform and of those `PACKAGES` that are installed, by name."""
    versions = {}
    for package in ("etconform", *PACKAGES):
        try:
            versions[package] = version(package)
        except PackageNotFoundError:
            continue
    return versions


def describe_toolchain() -> str:
    """Return the toolchain's packages and versions on one line."""
    return ", ".join(f"{package} {number}" for package, number in toolchain().items())
