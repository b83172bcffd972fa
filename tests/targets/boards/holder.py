"""`python -m tests.targets.boards.holder LAB COUNT`: a separate run, which prints each verdict.

It lives on until its standard input closes.
"""

import sys
from pathlib import Path

from tests.targets.boards.rig import attempt

for _ in range(int(sys.argv[2])):
    outcome = attempt(Path(sys.argv[1]), deadline=300)
    print(outcome.verdict, outcome.message, flush=True)
sys.stdin.read()
