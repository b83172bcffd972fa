"""`etconform inspect FILE.pte`."""

import argparse
import json
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from harness.cli import EXIT_GOOD
from harness.core.columns import counted, print_labelled, printable

_Fields = Mapping[str, Any]
_MOST_LISTED = 8


def command(parser: argparse.ArgumentParser, argv: list[str]) -> int:
    """Say what is inside a .pte or a .bpte, without torch"""
    parser.add_argument("program", metavar="FILE.pte", type=Path, help="or a .bpte")
    parser.add_argument(
        "--ptd",
        metavar="FILE",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        help="data files to check against the program's needs",
    )
    parser.add_argument("--lab", metavar="FILE", type=Path, help="the memory budgets to hold it to")
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    options = parser.parse_args(argv)
    from harness.cli.program_costs import describe_costs, print_costs
    from harness.programs.description import describe_file
    from harness.programs.files import load_program

    file = load_program(options.program, options.ptd)
    description = describe_file(file) | describe_costs(file, options.lab)
    if options.json:
        print(json.dumps(description, indent=2))
    else:
        _print_program(description)
        print_costs(description)
    return EXIT_GOOD


def _print_program(program: _Fields) -> None:
    print(f"{program['file']}: {program['program_bytes']:,} bytes")
    for name, method in program["methods"].items():
        print(f"\nMethod {printable(name)}")
        _print_method(method)
    print("\nWhole program")
    constants = program["constant_methods"].items()
    print_labelled("Constant methods", [f"{name}: {_some(values)}" for name, values in constants])
    cases = program["cases"]
    if cases is not None:
        print_labelled("Bundled cases", [f"{name}: {n}" for name, n in cases.items()] or ["none"])
    print_labelled("Data files", _data_lines(program))
    print_labelled("Back ends", [", ".join(program["backends"]) or "none"])
    kernels = program["select_ops_list"]
    print_labelled("Kernels", [f"--select_ops_list={shlex.quote(kernels)}" if kernels else "none"])


def _print_method(method: _Fields) -> None:
    for side in ("input", "output"):
        for number, value in enumerate(method[f"{side}s"]):
            print_labelled(f"{side.capitalize()} {number}", [_value(value, side)])
    print_labelled("State", map(_state, method["state"]))
    for number, delegate in enumerate(method["delegates"]):
        print_labelled(f"Delegate {number}", _delegate_lines(delegate))
    calls = [name if n == 1 else f"{name} x{n}" for name, n in method["kernel_calls"].items()]
    print_labelled("On the CPU", [", ".join(calls) or "nothing"])
    arenas = enumerate(method["arenas"], 1)
    print_labelled("Planned memory", [f"arena {n}: {size:,} bytes" for n, size in arenas])


def _tensor(tensor: _Fields) -> str:
    order = tensor["dim_order"]
    layout = "" if order == sorted(order) else f" in the dim order {order}"
    return f"{tensor['dtype']}{tensor['shape']}{' at most' * tensor.get('dynamic', False)}{layout}"


def _value(value: _Fields, side: str) -> str:
    if value["kind"] == "other":
        return "a value without data, such as None"
    if value["kind"] == "scalar":
        fixed = f", fixed at {value['value']}" if side == "input" else ""
        return f"{value['dtype']} scalar{fixed}"
    if (known := value["quantization"]) is None:
        return _tensor(value)
    step = "quantized to" if side == "input" else "dequantized from"
    inner = "" if known["dtype"] == value["dtype"] else f" {step} {known['dtype']}"
    numbers = f"scale {known['scale']:.9g} and zero point {known['zero_point']}"
    return f"{_tensor(value)},{inner} with {numbers}"


def _state(tensor: _Fields) -> str:
    name = f"{tensor['name']}: " if tensor["name"] else ""
    place = "not planned" if tensor["arena"] is None else f"in arena {tensor['arena']}"
    first = "with" if tensor["initialized"] else "without"
    return f"{name}{_tensor(tensor)}, {place}, {first} a first value"


def _delegate_lines(delegate: _Fields) -> Iterator[str]:
    yield ", ".join([delegate["backend"], f"{delegate['bytes']:,} bytes", *delegate["arithmetic"]])
    if delegate["settings"]:
        yield f"compiled for {', '.join(delegate['settings'].values())}"
    if delegate["scratch"] is not None:
        yield f"scratch: {delegate['scratch']:,} bytes"
    if delegate["fast_scratch"]:
        yield f"fast scratch: {delegate['fast_scratch']:,} bytes"
    if delegate["state_bytes"]:
        yield f"state of its own: {delegate['state_bytes']:,} bytes"
    for key, value in delegate["compile_specs"].items():
        yield f"{key} = {value}"


def _data_lines(program: _Fields) -> Iterator[str]:
    needed, given = program["needed_data"], program["data_files"]
    if not needed:
        yield "none are needed"
        return
    yield f"a .ptd must supply {counted(len(needed), 'name')}: {_some(list(needed))}"
    if given:
        yield from program["data_problems"] or [f"all are in {', '.join(given)}"]


def _some(items: list[Any]) -> str:
    more = f" and {len(items) - _MOST_LISTED} more" * (len(items) > _MOST_LISTED)
    return ", ".join(map(str, items[:_MOST_LISTED])) + more
