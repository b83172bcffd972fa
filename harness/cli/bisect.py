"""`etconform bisect COMMAND`, which `git bisect run` calls at each commit."""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path
from typing import TYPE_CHECKING

from harness.core.columns import printable
from harness.core.errors import UsageError
from harness.core.settings import parse_deadline
from harness.core.verdicts import Stage, Verdict

if TYPE_CHECKING:
    from harness.reports.bisecting import CommitStatus

_SKIP = 125
_PROGRAMS = {
    "pytest": "from pytest import main",
    "etconform": "from harness.cli import main",
}


def command(parser: argparse.ArgumentParser, argv: list[str]) -> int:
    """Test one commit for `git bisect run`; exits 0 if good, 1 if bad, 125 to skip"""
    # git would take any other status for a bad commit, or for an order to stop.
    try:
        status, reason = _test_commit(_parse(parser, argv))
    except SystemExit as refusal:
        return _SKIP if refusal.code else 0
    except (UsageError, OSError) as error:
        _say(f"etconform bisect: skip. {error}")
        return _SKIP
    except Exception:
        _say(*traceback.format_exc().splitlines(), "etconform bisect: skip. etconform failed")
        return _SKIP
    _say(f"etconform bisect: {status.name.lower()}. {reason}")
    return int(status)


def _parse(parser: argparse.ArgumentParser, argv: list[str]) -> argparse.Namespace:
    from harness.reports.bisecting import SEEKABLE

    parser.epilog = (
        "A commit is skipped if the toolchain does not import, the rig is at fault, nothing ran, "
        "or the case fails in another way. An expected failure is bad too."
    )
    add = parser.add_argument
    add("-C", dest="folder", metavar="DIR", type=Path, default=Path(), help="where to run COMMAND")
    add(
        "--verdict",
        metavar="VERDICT",
        type=str.lower,
        choices=list(map(str, SEEKABLE)),
        action="append",
        help="only this is bad; repeatable; default: any that accuses the toolchain or the device",
    )
    stages = list(map(str, Stage))
    add("--stage", metavar="STAGE", type=str.lower, choices=stages, help="only a failure there")
    add("--message", metavar="TEXT", default="", help="only a failure whose message holds this")
    add("--timeout", metavar="SECONDS", default="3600", help="skip after so long; default: 3600")
    add(
        "words",
        metavar="COMMAND",
        nargs=argparse.REMAINDER,
        help="what a failure prints after 'Repeat with:', or the arguments of `etconform run`",
    )
    parser.allow_abbrev = False
    options, leading = parser.parse_known_args(argv)
    options.words = [word for word in (*leading, *options.words) if word != "--"]
    if options.words[:1] == ["./run"]:
        del options.words[0]
    if not options.words:
        parser.error("name the case, with the command that its failure prints after 'Repeat with:'")
    return options


def _test_commit(options: argparse.Namespace) -> tuple["CommitStatus", str]:
    from harness.core.revisions import describe_packages
    from harness.reports.bisecting import ACCUSING, SoughtFailure, judge_commit
    from harness.reports.run_reader import RunReader
    from harness.results.results_file import RESULTS_FILE

    verdicts = list(map(Verdict, options.verdict or ACCUSING))
    sought = SoughtFailure(verdicts, options.stage and Stage(options.stage), options.message)
    with tempfile.TemporaryDirectory(prefix="etconform-bisect-") as report:
        words = [*options.words, f"--report={report}"]
        status = _run(words, options.folder.expanduser(), parse_deadline(options.timeout))
        if not Path(report, RESULTS_FILE).exists():
            raise UsageError(f"The command ran no case, and ended with the status {status}.")
        reader = RunReader(every_shard=False)
        results = list(reader.read(Path(report)))
    for result in results[:1]:
        packages = describe_packages(result.toolchain, result.revisions)
        _say(*(f"Tested with {name} {version}" for name, version in packages.items()))
    return judge_commit(results, not reader.gaps().missing, status, sought)


def _run(words: list[str], folder: Path, seconds: float) -> int:
    """Run a command with this Python, and with nothing that was cached at another commit."""
    from harness.core.bytecode import fresh_bytecode_folder

    if not folder.is_dir():
        raise UsageError(f"There is no folder {folder}. Give -C an absolute path.")
    name, *arguments = words if Path(words[0]).name in _PROGRAMS else ["etconform", "run", *words]
    start = f"{_PROGRAMS[Path(name).name]}; raise SystemExit(main())"
    fresh = {
        "PYTHONPYCACHEPREFIX": str(fresh_bytecode_folder()),
        "PYTHONDONTWRITEBYTECODE": "",
        "ETCONFORM_CACHE_MB": "0",
    }
    try:
        # -P keeps the folder off the path, as it is for the installed commands.
        child = [sys.executable, "-P", "-c", start, *arguments]
        return subprocess.run(child, cwd=folder, env=os.environ | fresh, timeout=seconds).returncode
    except subprocess.TimeoutExpired:
        raise UsageError(
            f"The command took over {seconds:g} s. Allow more with --timeout."
        ) from None


def _say(*lines: str) -> None:
    # Unbuffered, since a closed pipe at exit would change the status.
    with contextlib.suppress(OSError):
        os.write(1, "".join(f"{printable(line)}\n" for line in lines).encode())
