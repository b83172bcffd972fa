"""`etconform certify --target T --out FILE.zip`."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

from harness.cli import EXIT_FINDING, EXIT_GOOD
from harness.core.errors import UsageError
from harness.core.settings import TIERS, Settings, parse_deadline

if TYPE_CHECKING:
    from harness.certification.packing import Submission
    from harness.certification.vendor_files import Waiver


def command(parser: argparse.ArgumentParser, argv: list[str]) -> int:
    """Run a must-pass list and write a certification package

    The lowering cache and every shortcut are off. Exits 1 if the package does not verify.
    """
    options = _parse(parser, argv)
    from harness.certification import must_pass, work_folder
    from harness.certification.findings import lines
    from harness.certification.packing import pack
    from harness.certification.verification import verify

    if options.list:
        print("\n".join(must_pass.newest(options.target, options.tier, options.profile).cases))
        return EXIT_GOOD
    package: Path = options.out
    work = package.with_name(f"{package.name}.work")
    if os.path.lexists(package):
        raise UsageError(f"{package} exists. Move it away, or name another file")
    work_folder.require_usable(work, resume=options.resume)
    submission = _submission(options)
    _run_cases(options, submission, work)
    pack(submission, work, package)
    found = verify(package)
    print(f"\n{'Package:':<11}{package}")
    if found.problems or any(r.verdict.is_failure or r.earlier_attempts for r in found.results):
        kept = work_folder.keep(work, package)
        print(f"{'Logs:':<11}{kept} has the messages and logs that the package leaves out")
    else:
        work_folder.remove(work)
        if work.exists():
            print(f"{'Note:':<11}{work} is left, since it holds files that are not the run's")
    print("\n".join(lines(found)))
    return EXIT_FINDING if found.problems else EXIT_GOOD


def _parse(parser: argparse.ArgumentParser, argv: list[str]) -> argparse.Namespace:
    add = parser.add_argument
    add("--target", metavar="NAME", required=True, action="append")
    add("--device", metavar="NAME", action="append", help="default: the first that is ready")
    add("--profile", metavar="NAME", help="for a target from another package, such as int8")
    add("--tier", choices=TIERS, default="standard", help="default: standard")
    either = parser.add_mutually_exclusive_group(required=True)
    either.add_argument("--out", metavar="FILE.zip", type=Path, help="the package to write")
    either.add_argument("--list", action="store_true", help="print the listed cases, and run none")
    add("--statement", metavar="FILE", type=Path, help="who submits what, in TOML")
    add("--waivers", metavar="FILE", type=Path, help="excused failures and their reasons, in TOML")
    add("--sign", metavar="KEY", type=Path, help="an SSH key to sign the package with")
    add("--lab", metavar="FILE", type=Path, help="boards, simulators and NPU settings")
    add("--deadline", metavar="SECONDS", help="for each stage and each run of a program")
    add("-n", dest="workers", metavar="N", type=int, default=0, help="worker processes")
    add("--resume", action="store_true", help="go on with an interrupted run")
    options = parser.parse_args(argv)
    if len(options.target) > 1 or len(options.device or ()) > 1:
        raise UsageError("A package is for one target on one device. Make one for each")
    if options.workers < 0 or (options.out and not options.out.name):
        raise UsageError("-n takes a count of processes, and --out the name of a file")
    options.target, options.device = options.target[0], options.device and options.device[0]
    return options


def _submission(options: argparse.Namespace) -> "Submission":
    """Gather what the package needs, and refuse now what would spoil it after hours of running."""
    from harness.certification import must_pass, signature
    from harness.certification.manifest import STATEMENT, WAIVERS
    from harness.certification.packing import Submission
    from harness.certification.vendor_files import parse_statement, parse_waivers
    from harness.core.limits import VENDOR_FILE, read_limited
    from harness.interfaces.registry import load_target, pick_devices
    from harness.plugin.options import Run, require_what_was_named

    options.lab = options.lab or Settings().lab
    target = load_target(options.target, options.lab)
    listed = must_pass.newest(target.name, options.tier, options.profile)
    if listed.limits != must_pass.installed_limits():
        raise UsageError(
            f"The rules here have other limits than must-pass list {listed.version} states. "
            "Install etconform again or, in a checkout, run: "
            "python -m harness.suites.must_pass --help"
        )
    given = {STATEMENT: options.statement, WAIVERS: options.waivers}
    documents = {name: read_limited(path, VENDOR_FILE) for name, path in given.items() if path}
    statement = options.statement and parse_statement(documents[STATEMENT], options.statement)
    waivers = parse_waivers(documents[WAIVERS], options.waivers) if options.waivers else ()
    _require_named_cases(waivers, target.name, options.profile, options.waivers)
    deadline = parse_deadline(options.deadline) if options.deadline else Settings().deadline
    if options.sign:
        signature.sign(b"", options.sign)
    # Fixed now, so that the run cannot slip to another device halfway.
    options.device = options.device or pick_devices(target, ())[0].name
    chosen = {"devices": (options.device,), "lab": options.lab}
    require_what_was_named(Run((target.name,), options.tier, None, chosen))
    return Submission(
        target,
        options.device,
        options.tier,
        listed,
        deadline,
        statement,
        waivers,
        documents,
        options.sign,
    )


def _require_named_cases(
    waivers: "tuple[Waiver, ...]", target: str, profile: str | None, path: Path
) -> None:
    from harness.certification import must_pass
    from harness.core.errors import choices
    from harness.interfaces.registry import target_names

    cases = must_pass.newest(target, TIERS[-1], profile).cases.values() if waivers else ()
    selection = f"--target {target}" + (f" --profile {profile}" if profile else "")
    for number, waiver in enumerate(waivers):
        where = f"{path}: waive[{number}]"
        if not any(map(waiver.is_for, target_names())):
            raise UsageError(
                f"{where} names no target. {choices(waiver.target[0], target_names())}"
            )
        if waiver.is_for(target) and not any(waiver.names(e.suite, e.case) for e in cases):
            raise UsageError(
                f"{where} names no case that is listed for {target}. Correct it, or give it a "
                f"`target`. They are in: etconform certify {selection} --tier full --list"
            )


def _run_cases(options: argparse.Namespace, submission: "Submission", work: Path) -> None:
    from harness.plugin.installed_suites import run_pytest, suite_folders
    from harness.plugin.options import CERTIFYING_PLUGIN
    from harness.reports.run_file import read_run

    root = suite_folders()[0].parent
    arguments = [
        *sorted({str(root / id.partition("::")[0]) for id in submission.listed.cases}),
        *("-p", CERTIFYING_PLUGIN, "--tb=no", "-rN", "--no-lowering-cache", "--no-shortcuts"),
        f"--target={submission.target.name}",
        f"--device={options.device}",
        f"--tier={submission.tier}",
        f"--seed={submission.listed.seed}",
        f"--deadline={submission.deadline}",
        f"--report={work.absolute()}",
        *([f"--certify-profile={options.profile}"] if options.profile else []),
        *([f"--lab={options.lab.absolute()}"] if options.lab else []),
        *([f"-n{options.workers}"] if options.workers else []),
        *(["-v"] if options.verbose else []),
        *(["--resume"] if options.resume else []),
    ]
    # Options from the environment could select, stop early or retry.
    os.environ.pop("PYTEST_ADDOPTS", None)
    status = run_pytest(arguments)
    recorded = read_run(work)
    if status > 1 or recorded is None or not recorded.finished:
        remedy = f" Go on with the same options and --resume, or delete {work}" if recorded else ""
        raise UsageError(f"The run did not finish, so no package was written.{remedy}")
