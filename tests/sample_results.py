"""Results and runs made to order, for the tests of what reads them."""

import json

from harness import Result

TOOLCHAIN = {"executorch": "1.6.0", "ethos-u-vela": "5.2.0"}
_RAN = ("pass", "mismatch")


def result(case="conv", verdict="pass", target="u85", suite="ops", steps=0, **fields):
    id = f"suites/test_{suite}.py::test_{suite}[{case}-{target}]"
    given = {
        "id": id,
        "stage": "partition",
        "message": f"The message of a {verdict}",
        "seed": 0,
        "toolchain": TOOLCHAIN,
        "operators": ["conv2d"],
        "repeat": f"pytest '{id}' --seed=0",
    }
    if verdict in _RAN:
        given |= {
            "stage": "compare",
            "device": "emulator",
            "device_kind": "emulated",
            "program_sha256": "0" * 64,
            "program_bytes": 1000,
            "delegates": 1,
            "errors": {"device vs TOSA graph": [{"max_steps": steps}]},
        }
    return Result(suite=suite, case=case, target=target, verdict=verdict, **(given | fields))


def saved_run(folder, *results, finished=True, content=None, **options):
    """With a run.json. `shard="1/2"` stands for the option --shard."""
    named = {f"--{name}": value for name, value in ({"seed": 0, "tier": "full"} | options).items()}
    facts = {"format": 2, "toolchain": TOOLCHAIN, "options": named, "finished": finished}
    facts |= {"results": len(results) if finished else None, "content": content or {}}
    saved(folder, *results)
    (folder / "run.json").write_text(json.dumps(facts))
    return str(folder)


def saved(folder, *results):
    folder.mkdir(parents=True, exist_ok=True)
    lines = "".join(result.model_dump_json() + "\n" for result in results)
    (folder / "results.jsonl").write_text(lines, encoding="utf-8")
    return str(folder)
