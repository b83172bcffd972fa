"""What all stored files share: a format version, and errors that name the file and the key."""

import io
import itertools
import json
import re
import tomllib
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, FailFast, ValidationError

from harness.core.errors import UsageError
from harness.core.limits import (
    EXPECTATIONS,
    MAX_JSON_VALUES,
    MAX_NESTING,
    MAX_TOML_VALUES,
    SizeLimit,
    read_limited,
)

Model = TypeVar("Model", bound=BaseModel)
Item = TypeVar("Item")
# A stored array. Validation stops at its first bad element, since each error takes memory.
Items = Annotated[tuple[Item, ...], FailFast()]

_MAX_PROBLEMS = 1000
# pydantic keeps 500 bytes for each error, and aborts the process if they do not fit in memory.
_MAX_ERRORS, _VALUES_IN_A_PIECE = 100_000, 10_000
# Python refuses to print a much longer integer.
_MAX_WORD_LENGTH = 1000
# What gives TOML its structure, and the strings and comments to pass over. It covers JSON too.
_TOKEN = re.compile(
    r'"""(?:[^"\\]++|\\.|"(?=[^"]|"[^"]))*+"{0,5}'
    r'|"(?:[^"\\\n]++|\\.)*+"?'
    r"|'''.*?(?:'{3,5}|\Z)|'[^'\n]*'?|#[^\n]*"
    r"|(?P<mark>[][{}.,=])"
    rf"|(?P<long_word>\b\w{{{_MAX_WORD_LENGTH + 1}}})",
    re.DOTALL,
)


class Record(BaseModel):
    """A part of a stored file. It cannot be changed, and refuses keys that it does not know."""

    model_config = ConfigDict(extra="forbid", frozen=True)


def write_atomically(path: Path, content: bytes | Iterable[str]) -> None:
    """Write bytes, or pieces of text as UTF-8, so that a kill leaves the old file or the new one.

    A link at `path` is replaced, not followed. The caller checks that the file is ours.
    """
    chunks = [content] if isinstance(content, bytes) else (text.encode() for text in content)
    unfinished = path.with_name(f".{path.name}.{uuid.uuid4().hex}.part")
    try:
        with unfinished.open("xb") as file:
            file.writelines(chunks)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def decode(data: bytes, path: Path) -> str:
    """Decode `data` from UTF-8, with or without a byte-order mark, and with any line ends.

    Raises:
        UsageError: It is not UTF-8. The message names `path`.
    """
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8") from None


def read_toml(path: Path, limit: SizeLimit = EXPECTATIONS) -> dict[str, Any]:
    """Read a TOML file. Raises UsageError if it is unreadable, invalid or past a limit."""
    return parse_toml(read_limited(path, limit), path)


def parse_toml(data: bytes, path: Path) -> dict[str, Any]:
    """Parse the content of the TOML file `path`. Raises UsageError."""
    text = decode(data, path)
    _check_structure(text, path, MAX_TOML_VALUES)
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None


def parse_json(data: bytes, path: Path, remedy: str) -> Any:
    """Parse the content of the JSON file `path`. Raises UsageError, with `remedy` for damage."""
    text = decode(data, path)
    _check_structure(text, path, MAX_JSON_VALUES)
    try:
        return json.loads(text)
    except ValueError as error:
        raise UsageError(f"{path} is damaged: {error}. {remedy}") from None


def _check_structure(text: str, path: Path, max_values: int) -> None:
    """Refuse text that a parser would take too much memory for.

    This has to come before parsing: tomllib's memory grows with the square of a key's parts.
    """
    depth = dots = values = 0
    for token in _TOKEN.finditer(text):
        if token.lastgroup is None:
            continue
        mark = token[0]
        depth += (mark in "[{") - (mark in "]}")
        dots = dots + 1 if mark == "." else 0
        values += mark not in "]}"
        if token.lastgroup == "long_word":
            limit = f"{_MAX_WORD_LENGTH:,} characters in a number or an unquoted key"
        elif depth > MAX_NESTING or dots >= MAX_NESTING:
            limit = f"{MAX_NESTING} levels of nesting"
        elif values > max_values:
            limit = f"{max_values:,} values"
        else:
            continue
        raise UsageError(
            f"{path} is over the limit of {limit}. "
            "Check that it is the right file, and that it is not damaged"
        )


def refuse_newer(content: object, path: Path, newest_format: int) -> None:
    """Raise UsageError if `content`, read from `path`, has a format above `newest_format`."""
    version = content.get("format") if isinstance(content, Mapping) else None
    if isinstance(version, int) and version > newest_format:
        raise UsageError(
            f"{path} has format {version}, and this etconform reads up to {newest_format}. "
            "Upgrade etconform"
        )


def validated(model: type[Model], content: object, path: Path, newest_format: int) -> Model:
    """Build `model` from the parsed `content` of the file `path`.

    Raises:
        UsageError: Its format is above `newest_format`, or it has wrong keys, which are named.
    """
    refuse_newer(content, path, newest_format)
    _refuse_countless_errors(model, content, path)
    try:
        return model.model_validate(content)
    except ValidationError as invalid:
        if (count := invalid.error_count()) > _MAX_PROBLEMS:
            message = f"{path} has {count:,} wrong or missing keys. Check that it is the right file"
            raise UsageError(message) from None
        raise UsageError(f"{path}: {'; '.join(map(_problem, invalid.errors()[:5]))}") from None


def _refuse_countless_errors(model: type[BaseModel], content: object, path: Path) -> None:
    """Count the errors of a large file a piece at a time, so that they never fill the memory.

    Cutting adds a few errors to each piece, which in a sound file stay well below the limit.
    """
    errors = 0
    # The first piece is too small to matter, and is all that most files have.
    for piece, _ in itertools.islice(_pieces(content), 1, None):
        try:
            model.model_validate(piece)
        except ValidationError as invalid:
            errors += invalid.error_count()
        if errors > _MAX_ERRORS:
            raise UsageError(
                f"{path} has over {_MAX_ERRORS:,} wrong or missing keys. "
                "Check that it is the right file"
            )


def _pieces(content: object) -> Iterator[tuple[object, int]]:
    """Cut parsed content into pieces that keep its nesting. Yield each with its count of values."""
    if not isinstance(content, dict | list):
        yield content, 1
        return
    is_table = isinstance(content, dict)
    piece: dict[object, object] = {}
    count = 1
    for key, value in content.items() if isinstance(content, dict) else enumerate(content):
        for part, size in _pieces(value):
            if piece and count + size > _VALUES_IN_A_PIECE:
                yield piece if is_table else list(piece.values()), count
                piece, count = {}, 1
            piece[key] = part
            count += size
    yield piece if is_table else list(piece.values()), count


def _problem(error: Mapping[str, Any]) -> str:
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error["loc"])
    text: str = {
        "extra_forbidden": "unknown key; correct its spelling or remove it",
        "missing": "missing; add it",
    }.get(error["type"], error["msg"].removeprefix("Value error, "))
    if error["type"] in ("enum", "literal_error"):
        text += f", not {error['input']!r:.60}"
    if error["type"] in ("int_type", "float_type") and isinstance(error["input"], str):
        text += "; a number goes without quotes"
    return f"{key.lstrip('.'):.200}: {text:.2000}" if key else text[:2000]
