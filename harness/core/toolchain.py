"""The versions of the tools under test, found without importing them."""

import functools
from importlib.metadata import PackageNotFoundError, version

PACKAGES = ("executorch", "torch", "torchao", "ethos-u-vela", "tosa-tools")


@functools.cache
def toolchain() -> dict[str, str]:
    versions = {}
    for package in ("etconform", *PACKAGES):
        try:
            versions[package] = version(package)
        except PackageNotFoundError:
            continue
    return versions


def describe_toolchain() -> str:
    return ", ".join(f"{package} {number}" for package, number in toolchain().items())
