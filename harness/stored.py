"""What all stored files share: a format version, and errors that name the file and the key."""

import json
import re
import tomllib
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from harness.errors import UsageError

Model = TypeVar("Model", bound=BaseModel)


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None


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


def read_text(path: Path) -> str:
    return decode(read_bytes(path), path)


def decode(data: bytes, path: Path) -> str:
    """Takes a file as editors save it, with or without a byte-order mark."""
    try:
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8") from None


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(read_bytes(path), path)


def parse_toml(data: bytes, path: Path) -> dict[str, Any]:
    text = decode(data, path).replace("\r\n", "\n").replace("\r", "\n")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}{_pasting_hint(text)}") from None


def _pasting_hint(text: str) -> str:
    if text.lstrip().startswith("```"):
        return ". Remove the Markdown fence"
    if found := re.search("[\u00a0\u200b\u2018\u2019\u201c\u201d]", text):
        line = text.count("\n", 0, found.start()) + 1
        return f". Line {line} holds U+{ord(found[0]):04X}, as pasted text may. Type it again"
    return ""


def parse_json(data: bytes, path: Path, remedy: str) -> Any:
    text = decode(data, path)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is damaged: {error}. {remedy}") from None


def refuse_newer(content: object, path: Path, newest_format: int) -> None:
    version = content.get("format") if isinstance(content, Mapping) else None
    if isinstance(version, int) and version > newest_format:
        raise UsageError(
            f"{path} has format {version}, and this etconform reads up to {newest_format}. "
            "Upgrade etconform"
        )


def validated(model: type[Model], content: object, path: Path, newest_format: int) -> Model:
    refuse_newer(content, path, newest_format)
    try:
        return model.model_validate(content)
    except ValidationError as invalid:
        problems = list(map(_problem, invalid.errors()))
        raise UsageError(f"{path}: {'; '.join(problems[:5])}") from None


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
    return f"{key.lstrip('.')}: {text}" if key else text
