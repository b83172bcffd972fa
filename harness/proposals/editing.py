"""Carries a plan out on the text of an expectation file. No comment is lost."""

import codecs
import difflib
import re
import textwrap
import tomllib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import Array, Item

from harness.core.errors import UsageError
from harness.proposals.plan import ExpectationEdit
from harness.results.error_limits import ErrorLimit
from harness.results.expectations import FORMAT, Expectation

_WIDTH = 100
_STRING = r""""{3}(?:\\.|[^\\])*?"{3,5}|'{3}.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*\'"""
# Strings are matched so as to be passed over: they may hold what looks like the other two.
_TOKEN = re.compile(
    rf"""(?P<header>^[ \t]*\[\[[ \t]*["']?expect["']?[ \t]*\]\])|(?P<comment>#[^\n]*)|{_STRING}""",
    re.MULTILINE | re.DOTALL,
)
_TRAILING_REMARKS = re.compile(r"(?:^[ \t]*(?:#.*)?\n)*\Z", re.MULTILINE)


def proposed_diff(
    path: Path, entries: Sequence[ExpectationEdit], added: Sequence[Expectation]
) -> str:
    """Write the diff that changes one file's `entries` and appends those `added`.

    It is for `git apply` or `patch -p1`, so line endings and a byte-order mark stay as they are.

    Raises:
        UsageError: The file is not UTF-8, or an entry does not begin with [[expect]].
    """
    if not added and all(entry.new == [entry.old] for entry in entries):
        return ""
    try:
        old = path.read_bytes().decode() if path.exists() else ""
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text, so it has no diff. Save it as UTF-8") from None
    mark = codecs.BOM_UTF8.decode()
    text = re.sub(r"\r\n?", "\n", old.removeprefix(mark)) or f"format = {FORMAT}"
    new = _edited(text.removesuffix("\n") + "\n", entries, added, path)
    new = new.replace("\n", "\r\n" if "\r\n" in old else "\n")
    new = mark + new if old.startswith(mark) else new
    # A tab ends a name that holds a space.
    name = path.as_posix() + ("\t" if " " in str(path) else "")
    lines = difflib.unified_diff(
        _lines(old), _lines(new), f"a/{name}" if path.exists() else "/dev/null", f"b/{name}"
    )
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _edited(
    text: str, entries: Sequence[ExpectationEdit], added: Sequence[Expectation], path: Path
) -> str:
    starts = [token.start() for token in _TOKEN.finditer(text) if token["header"]]
    if len(starts) != len(entries) or ("expect" in tomllib.loads(text) and not starts):
        raise UsageError(f"{path} cannot be edited. Begin each expectation with [[expect]]")
    head = tomlkit.parse(text[: starts[0]] if starts else text)
    head["format"] = FORMAT
    edited = head.as_string()
    for entry, start, end in zip(entries, starts, [*starts[1:], len(text)], strict=False):
        block = text[start:end]
        # These belong to the next entry.
        remarks = next(_TRAILING_REMARKS.finditer(block))[0]
        body = "".join(_edited_block(block[: len(block) - len(remarks)], entry))
        if not body and edited.endswith("\n\n"):
            remarks = remarks.removeprefix("\n")
        edited += body + remarks
    if entries and not entries[-1].new:
        edited = edited.rstrip("\n") + "\n"
    return edited + "".join(f"\n{_block(new)}" for new in added)


def _edited_block(block: str, entry: ExpectationEdit) -> Iterator[str]:
    edited = block if entry.new else ""
    if entry.new and entry.new[0] != entry.old:
        document = tomlkit.parse(block)
        table = document["expect"][0]
        old, new = entry.old, entry.new[0]
        for key in ("case", "target"):
            if getattr(new, key) != getattr(old, key):
                _set_patterns(table, key, getattr(new, key))
        for package, versions in new.toolchain.items():
            if versions != old.toolchain[package]:
                table["toolchain"][package] = versions
        if new.error != old.error:
            table["error"] = tomlkit.value(_limits(new.error))
        edited = document.as_string()
    lost = Counter(_comments(block)) - Counter(_comments(edited))
    yield from (f"{comment}\n" for comment in lost.elements())
    yield edited
    yield from (f"\n{_block(new)}" for new in entry.new[1:])


def _comments(text: str) -> list[str]:
    return [token["comment"].rstrip() for token in _TOKEN.finditer(text) if token["comment"]]


def _set_patterns(table: Any, key: str, patterns: tuple[str, ...]) -> None:
    written = table[key]
    if isinstance(written, Array) and _comments(written.as_string()):
        written.extend(pattern for pattern in patterns if pattern not in written)
        for place in reversed(range(len(written))):
            if written[place] not in patterns:
                del written[place]
    else:
        table[key] = tomlkit.value(_patterns(key, patterns, as_list=isinstance(written, Array)))


def _patterns(key: str, patterns: Sequence[str], *, as_list: bool = False) -> str:
    words = [_string(pattern).as_string() for pattern in patterns]
    line = f"[{', '.join(words)}]" if as_list or len(words) > 1 else words[0]
    if len(f"{key} = {line}") <= _WIDTH:
        return line
    rows = [""]
    for word in words:
        if rows[-1] and len(f"    {rows[-1]}{word},") > _WIDTH:
            rows.append("")
        rows[-1] += f"{word}, "
    return "[\n" + textwrap.indent("\n".join(row.rstrip() for row in rows), "    ") + "\n]"


def _limits(limits: Sequence[ErrorLimit]) -> str:
    if len(limits) == 1:
        return str(limits[0])
    return "[\n" + "".join(f"    {limit},\n" for limit in limits) + "]"


def _string(text: str) -> Item:
    """Quote `text` for TOML, without doubling a regular expression's backslashes if possible."""
    return tomlkit.string(text, literal="\\" in text and "'" not in text and text.isprintable())


def _block(expectation: Expectation) -> str:
    def inline(pairs: dict[str, str]) -> str:
        items = (f"{tomlkit.key(name).as_string()} = {value}" for name, value in pairs.items())
        return f"{{ {', '.join(items)} }}"

    values = {key: _patterns(key, getattr(expectation, key)) for key in ("suite", "case", "target")}
    for key in ("verdict", "stage", "message"):
        values[key] = _string(str(getattr(expectation, key))).as_string()
    if expectation.error:
        values["error"] = _limits(expectation.error)
    if expectation.left_on_cpu is not None:
        values["left_on_cpu"] = _patterns("left_on_cpu", expectation.left_on_cpu, as_list=True)
    values["toolchain"] = inline(
        {k: _string(v).as_string() for k, v in expectation.toolchain.items()}
    )
    if expectation.settings:
        values["settings"] = inline({k: _patterns(k, v) for k, v in expectation.settings.items()})
    values["reason"] = _string(expectation.reason).as_string()
    return "[[expect]]\n" + "".join(f"{key} = {value}\n" for key, value in values.items())
