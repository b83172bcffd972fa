"""A small program with which a board shows that it works, without torch.

It is the sum of two tensors, on the CPU. `python -m tests.targets.shipped` writes its file.
"""

from pathlib import Path

import numpy as np

from harness.core.values import Value
from harness.core.verdicts import Failure
from harness.interfaces.device import Job
from harness.targets.boards.attempt import BoardAttempt
from harness.targets.boards.faults import BoardFault

PROGRAM_FILE = Path(__file__).with_name("small_program.pte")
_TERMS = np.array([[1, 2, 3, 4], [10, 20, 30, 40]], np.float32)
_DEADLINE = 60.0


def run_small_program(attempt: BoardAttempt) -> None:
    """Run the program in `attempt`. Raises BoardFault unless the right sum comes back."""
    due = Value.of(_TERMS[0] + _TERMS[1])
    inputs = tuple(map(Value.of, _TERMS))
    try:
        execution = attempt.run(
            Job(PROGRAM_FILE.read_bytes(), (inputs,), ((due.spec,),), 0, _DEADLINE)
        )
    except Failure as failure:
        text = f"a small test program did not run. {failure.message}"
        raise BoardFault("broken", text, failure.log) from None
    if execution.output_sets != ((due,),):
        text = "a small test program gave a wrong sum. Check the board's `runner` and `launcher`"
        raise BoardFault("broken", text, execution.log)
