"""The shell that runs on a board. It keeps to what mksh with toybox, and BusyBox, have too."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from shlex import join, quote

from harness.core.logs import GAP

RUN_SCRIPT = "run.sh"
OUTPUTS = "out"
# Everything of ours in the board's folder starts with this.
PREFIX = "etconform-"
_KEPT_DAYS = 7
_LOG_END_BYTES = 65536
_HEX = "[0-9a-f]"


@dataclass(frozen=True)
class RunnerCommand:
    """One start of the runner, which makes the calls of one scenario."""

    # The number of the scenario's first input set.
    number: int
    # The board enforces this deadline, so that a stuck program can be told from a stuck board.
    seconds: int
    words: Sequence[str]


def intact(files: Mapping[str, bytes]) -> str:
    """Return a shell condition that holds if the current folder has `files`, with this content."""
    return has_hash(files, hashlib.sha256(b"".join(files.values())).hexdigest())


def has_hash(names: Iterable[str], sha256: str) -> str:
    """Return a shell condition that holds if the files `names`, joined, have the hash `sha256`."""
    return f'[ "$(cat {join(names)} 2>/dev/null | sha256sum | cut -c1-64)" = {sha256} ]'


def remove_attempts(pattern: str) -> str:
    """Return shell code that removes the folders matching `pattern`, and kills what runs there."""
    return (
        f"for old in {pattern}; do [ -d $old ] || continue; for process in /proc/[0-9]*; do "
        "[ ! $process/cwd -ef $old ] || kill -9 ${process#/proc/} 2>/dev/null; done; "
        "rm -rf $old; done"
    )


def evict() -> str:
    """Return shell code that removes the runners and attempts that have lain unused for days."""
    return (
        # The whole names, so that no other folder that starts like ours can match.
        f"for old in {PREFIX}runner-{_HEX * 16} {PREFIX}attempt-{_HEX * 8}-{_HEX * 8}; do "
        f'[ -z "$(find $old -maxdepth 0 -mtime +{_KEPT_DAYS} 2>/dev/null)" ] || rm -rf $old; done'
    )


def run_script(
    mark: str,
    files: Mapping[str, bytes],
    libraries: str,
    commands: Sequence[RunnerCommand],
    signs: Iterable[str],
) -> bytes:
    """Return the script that runs `commands` until one fails, then prints the log and a record.

    Args:
        mark: Starts each line of the completion record.
        files: The uploaded files. The script does nothing unless they are intact.
        libraries: The folder of the runner's shared libraries.
        commands: The runner's command for each scenario.
        signs: Texts that are kept, wherever they occur, when a long log is cut to its two ends.
    """
    runs = " && ".join(f"once {run.number} {run.seconds} {join(run.words)}" for run in commands)
    return f"""{intact(files)} || exit 0
export LD_LIBRARY_PATH={quote(libraries)}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}
once() {{
    number=$1 seconds=$2 status=2
    shift 2
    mkdir -p {OUTPUTS}/$number || return
    "$@" >>log 2>&1 </dev/null &
    runner=$!
    (sleep $seconds && {{ touch late; kill -9 $runner; }}) >/dev/null 2>&1 </dev/null &
    watchdog=$!
    wait $runner 2>/dev/null
    status=$?
    # mksh would put off any milder signal until the sleep is over.
    kill -9 $watchdog 2>/dev/null
    wait $watchdog 2>/dev/null
    [ $status = 0 ]
}}
{runs}
# On Android, ExecuTorch and Samsung's libraries may log to logcat.
[ $status = 0 ] || ! command -v logcat >/dev/null || logcat -d -v raw --pid=$runner | tail -n 100
if [ $(wc -c <log) -le {2 * _LOG_END_BYTES} ]; then
    cat log
else
    head -c {_LOG_END_BYTES} log
    echo
    # toybox's grep overlooks whatever follows a zero byte in a line.
    cat -v log >text || exit 0
    for sign in {join(signs)}; do
        grep -q -F -e "$sign" text
        # Where grep fails, a fatal line might be missed, so no record is printed.
        case $? in 0) echo "$sign" ;; 1) ;; *) exit 0 ;; esac
    done
    printf %s {quote(GAP.lstrip())}
    tail -c {_LOG_END_BYTES} log
fi
echo
echo {mark} begin
[ ! -e late ] || echo {mark} late
head -c 65536 /dev/zero >room 2>/dev/null || echo {mark} full
for file in {OUTPUTS}/*/*; do
    [ ! -f "$file" ] || echo {mark} file $(sha256sum <"$file" | cut -c1-64) "${{file#{OUTPUTS}/}}"
done
echo {mark} ended $number $status
""".encode()
