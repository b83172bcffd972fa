"""SSH signatures, made and checked by OpenSSH's ssh-keygen."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from harness.core.errors import UsageError

# Keeps a signature that the key made for another purpose from counting here.
NAMESPACE = "etconform"
# Long enough to type a passphrase or touch a token.
_DEADLINE = 300


class BadSignature(Exception):
    """The signature does not fit the data, or its key is not allowed."""


def can_check() -> bool:
    """Return whether ssh-keygen is installed."""
    return shutil.which("ssh-keygen") is not None


def sign(data: bytes, key: Path) -> bytes:
    """Return a signature of `data` by the private `key`. Raises UsageError if ssh-keygen fails."""
    done = _keygen(data, "sign", "-n", NAMESPACE, "-f", key.absolute())
    if done.returncode != 0:
        raise UsageError(f"Cannot sign with {key}: {_text(done.stderr)}. Name an SSH private key")
    return done.stdout


def signer(data: bytes, signature: bytes, allowed_signers: Path | None) -> str:
    """Check a `signature` of `data`, and describe who made it, as far as that is known.

    Raises:
        BadSignature: It does not fit, or the file `allowed_signers` is given and lacks its key.
        UsageError: ssh-keygen is absent, or hangs.
    """
    with tempfile.NamedTemporaryFile() as file:
        file.write(signature)
        file.flush()
        done = _keygen(data, "check-novalidate", "-n", NAMESPACE, "-s", file.name)
        if done.returncode != 0:
            raise BadSignature(f"it does not fit the checksums ({_text(done.stderr)})")
        key = _text(done.stdout).rpartition(" with ")[2]
        if allowed_signers is None:
            return f"intact, by {key}; whose key that is was not checked (see --allowed-signers)"
        common = ("-f", allowed_signers.absolute(), "-s", file.name)
        found = _keygen(b"", "find-principals", *common)
        for name in found.stdout.decode(errors="replace").splitlines():
            if _keygen(data, "verify", *common, "-n", NAMESPACE, "-I", name).returncode == 0:
                return f"good, by {name} with {key}"
        raise BadSignature(
            f"{allowed_signers} does not allow {key}. Its lines read: NAME KEY-TYPE PUBLIC-KEY"
        )


def _keygen(data: bytes, *arguments: str | Path) -> subprocess.CompletedProcess[bytes]:
    command = ["ssh-keygen", "-Y", *map(str, arguments)]
    try:
        return subprocess.run(command, input=data, capture_output=True, timeout=_DEADLINE)
    except FileNotFoundError:
        raise UsageError("ssh-keygen was not found. Install OpenSSH's client") from None
    except subprocess.TimeoutExpired:
        raise UsageError(f"ssh-keygen did not finish in {_DEADLINE} s. Try again") from None


def _text(output: bytes) -> str:
    return " ".join(output.decode(errors="replace").split()).rstrip(".")
