"""Runs one job on one leased board: upload, run, download, clean up."""

import hashlib
import logging
import math
import posixpath
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from shlex import quote

from harness.core.isolation import overran
from harness.core.verdicts import Failure, Verdict
from harness.interfaces.device import Execution, Job
from harness.targets.boards import jobs, scripts
from harness.targets.boards.faults import BoardFault, last_lines
from harness.targets.boards.keeper import Command, LockKeeper
from harness.targets.boards.runners import BoardRunner
from harness.targets.boards.settings import BoardSettings
from harness.targets.boards.transport import Transport

logger = logging.getLogger(__name__)

_RUNNER_ABSENT = 77
_DAMAGED = "arrived cut off or changed. Check the board's free space and its connection"


@dataclass(frozen=True)
class CompletionRecord:
    """What the board says of a run that reached its end."""

    # The first input set of the last scenario that was started, and the runner's exit status.
    number: int
    status: int
    late: bool
    disk_is_full: bool
    hashes: Mapping[str, str]
    log: str


def parse_record(mark: str, output: str) -> CompletionRecord:
    """Read the completion record in a run's `output`, or raise BoardFault if it has none.

    Only lines that start with this attempt's `mark` count, so an earlier run's record cannot.
    """
    log, _, record = output.partition(f"{mark} begin\n")
    lines = re.findall(rf"^{mark} (.*)\n", record, re.MULTILINE)
    ended = re.fullmatch(r"ended (\d+) (\d+)", lines[-1]) if lines else None
    if ended is None:
        text = f"the run left no completion record: {last_lines(output)}"
        raise BoardFault("dropped", text if output.strip() else f"the program {_DAMAGED}", output)
    files = (re.fullmatch(r"file (\S+) (.+)", line) for line in lines)
    hashes = {file[2]: file[1] for file in files if file}
    return CompletionRecord(
        int(ended[1]), int(ended[2]), "late" in lines, "full" in lines, hashes, log
    )


class BoardAttempt:
    """One try at running a job on a leased board.

    Connections drop and disks fill without any error, so no step is taken on trust. The attempt
    works in a new folder. The board checks the hash of what was uploaded, and ends the run with a
    completion record that holds a random mark and the hash of each output. The downloaded outputs
    must match that record. The keeper removes the folder, however this process ends.
    """

    def __init__(
        self,
        board: BoardSettings,
        transport: Transport,
        keeper: LockKeeper,
        runner: BoardRunner,
        lock_id: str,
        patience: float,
    ) -> None:
        self._board = board
        self._transport = transport
        self._keeper = keeper
        self._runner = runner
        self._patience = patience
        self._mark = secrets.token_hex(8)
        self._ours = f"{scripts.PREFIX}attempt-{lock_id}-"
        self._folder = self._ours + secrets.token_hex(4)
        self._runner_folder = f"{scripts.PREFIX}runner-{runner.sha256[:16]}"

    def run(self, job: Job) -> Execution:
        """Upload `job`, run it, and return its outputs.

        Raises:
            Failure: The program is at fault.
            BoardFault: The board or its connection is at fault.
        """
        cleanup = f"cd {quote(self._board.folder)} && {scripts.remove_attempts(self._folder)}"
        self._keeper.at_end(Command(self._transport.shell_words(cleanup), self._transport.brief))
        self._prepare()
        record = self._execute(job)
        self._check(record, job)
        size = sum(spec.nbytes for specs in job.output_specs for spec in specs)
        files = self._transport.download(self._keeper, self._path(scripts.OUTPUTS), size)
        found = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
        if found != record.hashes:
            text = "the outputs that arrived are not those of this run: cut off, changed or stale"
            raise BoardFault("dropped", text, record.log)
        output_sets = tuple(
            self._runner.dialect.outputs(_within(files, str(number)), specs)
            for number, specs in enumerate(job.output_specs)
        )
        return Execution(output_sets, record.log)

    def _prepare(self) -> None:
        """Remove what earlier leases left, and upload the runner unless it is there, intact."""
        runner, kept, root = self._runner, self._runner_folder, quote(self._board.folder)
        whole = scripts.has_hash(runner.files, runner.sha256)
        line = (
            f"mkdir -p {root} && cd {root} || exit 1; "
            f"{scripts.remove_attempts(self._ours + '*')}; "
            f"mkdir {self._folder} || exit 1; "
            f"(cd {kept} && touch . && [ -x {runner.dialect.binary} ] && {whole}) 2>/dev/null "
            f"&& exit 0; rm -rf {kept}; {scripts.evict()}; "
            f"mkdir {self._folder}/runner || exit 1; exit {_RUNNER_ABSENT}"
        )
        answer = self._transport.shell(self._keeper, line, "preparing", self._patience)
        if answer.status == 0:
            return
        if answer.status != _RUNNER_ABSENT:
            text = f"{last_lines(answer.output)}. Free some space, or name another `folder`"
            raise BoardFault("full", f"it cannot make a folder: {text}", answer.output)
        logger.info("Uploading %s to the board %s", runner.dialect.binary, self._board.name)
        self._transport.upload(self._keeper, runner.files, self._path("runner"))
        line = (
            f"cd {root} && (cd {self._folder}/runner && {whole} && "
            f"chmod 755 {runner.dialect.binary}) && rm -rf {kept} && "
            f"mv {self._folder}/runner {kept}"
        )
        answer = self._transport.shell(self._keeper, line, "installing the runner", self._patience)
        if answer.status != 0:
            raise BoardFault("dropped", f"the runner {_DAMAGED}", answer.output)

    def _execute(self, job: Job) -> CompletionRecord:
        dialect, kept = self._runner.dialect, f"../{self._runner_folder}"
        files = {jobs.PROGRAM: job.program} | jobs.data_files(job)
        for number in range(len(job.input_sets)):
            files |= jobs.input_files(job, number)
        runner = [*self._board.launcher, f"{kept}/{dialect.binary}"]
        commands = [
            scripts.RunnerCommand(
                scenario[0], _seconds(job, scenario), runner + dialect.arguments(job, scenario)
            )
            for scenario in jobs.scenarios(job)
        ]
        script = {
            scripts.RUN_SCRIPT: scripts.run_script(self._mark, files, kept, commands, dialect.signs)
        }
        logger.info("Uploading the program and its inputs to the board %s", self._board.name)
        self._transport.upload(self._keeper, files | script, self._path())
        line = f"cd {quote(self._path())} && {scripts.intact(script)} && sh {scripts.RUN_SCRIPT}"
        deadline = sum(command.seconds for command in commands) + self._patience
        answer = self._transport.shell(self._keeper, line, "running the program", deadline)
        return parse_record(self._mark, answer.output)

    def _check(self, record: CompletionRecord, job: Job) -> None:
        if record.disk_is_full:
            # Samsung's runner does not notice, and would leave short outputs that look wrong.
            text = f"its disk is full. Free some space in {self._board.folder}"
            raise BoardFault("full", text, record.log)
        scenario = next((sets for sets in jobs.scenarios(job) if record.number in sets), [0])
        try:
            if record.late and record.status != 0:
                message = overran("The runner", _seconds(job, scenario))
                raise Failure(Verdict.TIMEOUT, message, record.log)
            self._runner.dialect.check_exit(record.status, record.log)
        except Failure as failure:
            if record.status != 0:
                # The call that failed is the first to have left no outputs.
                answered = {posixpath.dirname(name) for name in record.hashes}
                silent = (number for number in scenario if str(number) not in answered)
                failure.note_input_set(next(silent, scenario[-1]))
            raise

    def _path(self, *within: str) -> str:
        return posixpath.join(self._board.folder, self._folder, *within)


def _seconds(job: Job, scenario: list[int]) -> int:
    return math.ceil(job.deadline * len(scenario))


def _within(files: Mapping[str, bytes], folder: str) -> dict[str, bytes]:
    split = ((posixpath.split(name), data) for name, data in files.items())
    return {name: data for (parent, name), data in split if parent == folder}
