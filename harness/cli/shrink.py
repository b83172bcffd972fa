"""`etconform shrink MODEL --target T`, or `etconform shrink TEST_ID`."""

import argparse
import re
from pathlib import Path

from harness.cli import EXIT_FINDING, EXIT_GOOD, finding
from harness.core.errors import UsageError
from harness.finding.late_import import import_with_torch

# Target names hold no hyphen. Case ids may.
_TEST_ID = re.compile(r"(?:(?P<file>.+\.py)::)?test_(?P<suite>\w+)\[(?P<case>.+)-(?P<target>\w+)\]")
_MODEL_OPTIONS = ("inputs", "calibration", "no_quantize", "rule", "on_cpu")


def command(parser: argparse.ArgumentParser, argv: list[str]) -> int:
    """Reduce a failing model or case, and write a script, a case and a bug report

    Exits 1 once it has written them, and 0 if nothing fails.
    """
    parser.add_argument(
        "model", metavar="WHAT", help="FILE.py:FACTORY, a .pt2, or a test id as pytest prints it"
    )
    parser.add_argument("--target", metavar="NAME", help="default: the one in the test id")
    finding.add_search_options(parser, minutes=10)
    finding.add_model_options(parser)
    finding.add_run_options(parser)
    options = parser.parse_args(argv)

    test = _TEST_ID.fullmatch(options.model)
    if not (target := options.target or (test and test["target"])):
        raise UsageError("Add --target, with the target on which the model fails")
    switches = {options.per_channel, options.layers}
    if test and (switches != {None} or any(vars(options)[name] for name in _MODEL_OPTIONS)):
        raise UsageError("A case has its own inputs and settings. Leave out those options")
    (setup,) = finding.setups_for([target], options)
    shrink = import_with_torch("shrink")
    if test:
        name, module = test["suite"], None
        if test["file"]:
            name = Path(test["file"]).stem.removeprefix("test_")
            # An installed suite's id holds a path that need not lead anywhere from here.
            if Path(test["file"]).exists():
                module = import_with_torch("loading.models").import_file(Path(test["file"]))
        case = import_with_torch("loading.suite_cases").find_case(name, test["case"], module)
        failed = shrink.shrink_case(case, setup, options.minutes, options.out)
    else:
        failed = shrink.shrink_model(
            finding.load_model(options.model, options), setup, options.minutes, options.out
        )
    return EXIT_FINDING if failed else EXIT_GOOD
