"""Finds the commit and the content of each package under test, which its version does not tell."""

import contextlib
import functools
import hashlib
import importlib.metadata
import json
import os
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pydantic import Field

from harness.core.cache import Store, digest_store
from harness.core.installed import OURS, in_site_packages
from harness.core.stored import Record
from harness.core.toolchain import toolchain
from harness.core.toolchain_files import Package, package

# What each distribution is imported as, and a file within the first that git would track.
_SOURCES = {
    "etconform": (OURS, "__init__.py"),
    "executorch": (("executorch",), "exir/__init__.py"),
    "torch": (("torch",), "__init__.py"),
    "torchao": (("torchao",), "__init__.py"),
    "ethos-u-vela": (("ethosu",), "vela/__init__.py"),
    "tosa-tools": (("tosa_serializer", "tosa_reference_model"), "__init__.py"),
}
# An editable ExecuTorch may place its parts one by one, outside its own folder.
_EXECUTORCH_PARTS = ("executorch.exir", "executorch.backends", "executorch")
_STATED_COMMIT = re.compile(r"""(?m)^git_version\b.*= *['"]([0-9a-f]{7,64})['"]""")
_COMMIT_IN_VERSION = re.compile(r"\+(?:.*\.)?g(?:it)?([0-9a-f]{7,64})\b")
# A hook or `git bisect run` sets these for its own repository, which need not be the package's.
_OTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_GIT_DEADLINE = 60.0


class Revision(Record):
    """Which source of a package was used. It holds no path, and None stands for unknown.

    Attributes:
        commit: The commit of its checkout, or the one that its wheel states.
        dirty: Whether the checkout's tracked files differ from the commit, or the wheel's Python
            files from those that it installed.
        content: A hash of its files. None if one of them changed after the process began.
    """

    commit: str | None = Field(default=None, pattern=r"^[0-9a-f]{7,64}$")
    dirty: bool | None = None
    content: str | None = Field(default=None, pattern=r"^[0-9a-f]{16}$")

    def __str__(self) -> str:
        commit = self.commit and f"commit {self.commit[:12]}"
        words = (commit, self.dirty and "dirty", self.content and f"content {self.content}")
        return ", ".join(word for word in words if word)


Revisions = Mapping[str, Revision]


@functools.cache
def revisions() -> Revisions:
    """Return the revision of each package of `toolchain()`, as it was when first asked for."""
    store = digest_store()
    return {name: _revision(name, store) for name in toolchain()}


def describe_packages(versions: Mapping[str, str], known: Revisions) -> dict[str, str]:
    """Return each package's version, followed by its revision in brackets if that is known."""
    return {
        name: f"{version} ({revision})" if (revision := str(known.get(name, ""))) else version
        for name, version in versions.items()
    }


def revision_changes(old: Revisions, new: Revisions) -> Iterator[str]:
    """Describe each package whose commit or content is known to differ, as `name old -> new`."""
    for name, before in old.items():
        after = new.get(name, before)
        if before.commit and after.commit and before.commit != after.commit:
            was, now = (
                f"{side.commit:.12}{' (dirty)' * bool(side.dirty)}" for side in (before, after)
            )
            yield f"{name} {was} -> {now}"
        elif before.content and after.content and before.content != after.content:
            yield f"{name} {before} -> {after}"


def _revision(name: str, store: Store | None) -> Revision:
    modules, file = _SOURCES[name]
    packages = list(map(package, modules))
    if name == "executorch" and _find_file(packages[0], file) is None:
        packages, file = list(map(package, _EXECUTORCH_PARTS)), "__init__.py"
    if (source := _find_file(packages[0], file)) is None:
        return Revision()
    digests = [found.digest for files in packages if (found := files.contents(store))]
    content = _hash(*digests)[:16] if len(digests) == len(packages) else None
    wheel = importlib.metadata.distribution(name)
    home = Path(str(wheel.locate_file(""))).resolve()
    record = wheel.read_text("RECORD")
    # A wheel is no part of a repository that its environment happens to lie in.
    if record and source.is_relative_to(home):
        dirty = _is_edited(packages, wheel, _hash(content, record), store) if content else None
        return Revision(commit=_stated_commit(wheel, modules[0]), dirty=dirty, content=content)
    # What a checkout states is the commit at which it was built, so only git can be believed.
    commit, dirty = (None, None) if in_site_packages(str(source)) else _checkout_state(source)
    return Revision(commit=commit, dirty=dirty, content=content)


def _find_file(files: Package, name: str) -> Path | None:
    """Return where a package's file really lies. An editable ExecuTorch is made of links."""
    paths = (Path(root, name) for root in files.roots)
    return next((path.resolve() for path in paths if path.is_file()), None)


def _hash(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _is_edited(
    packages: Sequence[Package],
    wheel: importlib.metadata.Distribution,
    key: str,
    store: Store | None,
) -> bool:
    if store and (kept := store.read(key)):
        return kept == b"edited"
    edited = not all(files.is_as_installed(wheel) for files in packages)
    if store:
        store.write(key, b"edited" if edited else b"as installed")
    return edited


def _stated_commit(wheel: importlib.metadata.Distribution, module: str) -> str | None:
    """Read a wheel's commit from its `version.py`, the address that pip cloned, or its version."""
    with contextlib.suppress(OSError):
        text = Path(str(wheel.locate_file(f"{module}/version.py"))).read_text(errors="replace")
        if found := _STATED_COMMIT.search(text):
            return found[1]
    cloned = json.loads(wheel.read_text("direct_url.json") or "{}").get("vcs_info", {})
    if cloned.get("vcs") == "git":
        return str(cloned["commit_id"])
    found = _COMMIT_IN_VERSION.search(wheel.version)
    return found[1] if found else None


def _checkout_state(source: Path) -> tuple[str | None, bool | None]:
    """Return the commit of the repository that tracks `source`, and whether it is dirty."""

    def git(*words: str) -> bytes:
        return subprocess.run(
            ["git", "--no-optional-locks", *words],
            cwd=source.parent,
            env={name: text for name, text in os.environ.items() if name not in _OTHER_REPOSITORY},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_DEADLINE,
            check=True,
        ).stdout

    try:
        git("cat-file", "-e", f"HEAD:./{source.name}")
        commit = git("rev-parse", "HEAD").decode().strip()
        return commit, bool(git("status", "--porcelain", "--untracked-files=no"))
    except (OSError, subprocess.SubprocessError):
        return None, None
