"""Takes local paths, logins and the names of machines out of text that is made to be posted."""

import os
import re
import socket
from pathlib import Path

from harness.certification.disclosure import PUBLIC_IDENTITY_KEYS
from harness.results.result import Result

# A device's `os` can hold a login. A package cuts that off, and a bug report leaves it all out.
PUBLIC_IDENTITY = frozenset(PUBLIC_IDENTITY_KEYS) - {"os"}

# A path in quotes may hold spaces.
_PATH = re.compile(r"""(?<=["'])~?/[^"'\n]+(?=["'])|(?<![\w./<>)\]])~?/[^\s"'`:,;()\[\]]+""")
_ADDRESS = re.compile(r"[\w.+-]+@[\w.-]+|\b\w+://\S+|\b\d{1,3}(\.\d{1,3}){3}\b")
_PRIVATE = "<private>"


def without_paths(text: str) -> str:
    """Cut each absolute path down to its part within an installed package, or its file's name."""
    for folder in (Path.cwd(), Path.home()):
        # These may hold spaces, which would end an unquoted path.
        text = text.replace(f"{folder}/", "/")
    return _PATH.sub(_shortened, text)


def redacted(text: str, result: Result) -> str:
    """Remove paths, addresses, this machine's names, and those of the device that gave `result`."""
    names = {Path.home().name, socket.gethostname(), *map(os.environ.get, ("USER", "LOGNAME"))}
    for key, value in result.device_identity.items():
        if key not in PUBLIC_IDENTITY:
            # The parts of `user@host:port` and of a launcher's `KEY=value` may be printed alone.
            names |= {value, *(part for part in re.split(r"[\s@:=]", value) if len(part) > 3)}
    text = without_paths(_ADDRESS.sub(_PRIVATE, text))
    for name in sorted(filter(None, names), key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", _PRIVATE, text)
    return text


def _shortened(match: re.Match[str]) -> str:
    path = Path(match[0])
    in_package = re.search(r"/(?:site|dist)-packages/(.+)", match[0])
    return in_package[1] if in_package else f"<path>/{path.name}" if path.suffix else "<path>"
