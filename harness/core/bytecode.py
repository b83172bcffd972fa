"""Keeps a folder of Python bytecode that cannot be stale after a checkout.

Python trusts bytecode if its source has the same size and was changed in the same second. Two
commits that are checked out in quick succession can meet both conditions.
"""

import contextlib
import sysconfig
from pathlib import Path

from harness.core.cache import trusted_folder
from harness.core.installed import in_site_packages


def fresh_bytecode_folder() -> Path:
    """Return a folder for PYTHONPYCACHEPREFIX, with only the bytecode of unchanged installed files.

    That much is kept because torch takes many seconds to compile.
    """
    folder, library = trusted_folder("bytecode"), Path(sysconfig.get_path("stdlib")).resolve()
    for compiled in folder.rglob("*.cpython-*.pyc"):
        name = compiled.name.rpartition(".cpython-")[0]
        source = Path("/", compiled.parent.relative_to(folder), f"{name}.py").resolve()
        with contextlib.suppress(OSError):
            is_installed = in_site_packages(str(source)) or source.is_relative_to(library)
            if is_installed and source.stat().st_ctime_ns < compiled.stat().st_mtime_ns:
                continue
        compiled.unlink(missing_ok=True)
    return folder
