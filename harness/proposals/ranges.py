"""Moves the ends of a version range, and leaves the rest as it was written."""

from collections.abc import Collection

from packaging.specifiers import Specifier, SpecifierSet
from packaging.version import Version


def including(versions: str, version: Version) -> str:
    """Return the range `versions`, widened just enough to contain `version`."""
    if SpecifierSet(versions).contains(version, prereleases=True):
        return versions
    clauses = []
    for clause in _bounds(versions):
        if Specifier(clause).contains(version, prereleases=True):
            clauses.append(clause)
        elif clause[0] in "<>":
            clauses.append(f"{clause[0]}={version.public}")
    return ",".join(clauses) or ">=0"


def excluding(versions: str, version: Version, kept: Collection[Version]) -> str:
    """Return the range `versions` without `version`, or what lies beyond it as seen from `kept`."""
    if not SpecifierSet(versions).contains(version, prereleases=True):
        return versions
    clauses = _bounds(versions)
    if version > max(kept):
        return ",".join([*(end for end in clauses if end[0] != "<"), f"<{version.public}"])
    if version < min(kept):
        return ",".join([f">{version.public}", *(end for end in clauses if end[0] != ">")])
    return ",".join([*clauses, f"!={version.public}"])


def _bounds(versions: str) -> list[str]:
    """List a range's clauses, with each one that has two ends written as two."""
    clauses = []
    for clause in (Specifier(text) for text in versions.split(",") if text.strip()):
        start = clause.version.removesuffix(".*").partition("+")[0]
        if clause.operator == "~=":
            clauses += [f">={start}", f"<{_after(Version(start).release[:-1])}"]
        elif clause.operator == "==":
            whole = clause.version.endswith("*")
            clauses += [
                f">={start}",
                f"<{_after(Version(start).release)}" if whole else f"<={start}",
            ]
        else:
            clauses.append(str(clause))
    return clauses


def _after(release: tuple[int, ...]) -> str:
    return ".".join(map(str, [*release[:-1], release[-1] + 1]))
