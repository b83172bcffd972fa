"""`etconform watch` with the toolchain loaded. One watch serves all, since loading is slow."""

import shutil
from importlib.metadata import distribution

import pytest

from tests.watching.watcher import Watcher, save

CASES = """
    import sys

    print("was loaded:", "executorch.exir" in sys.modules)
    sys.addaudithook(lambda event, names: event == "etconform.target" and print("uses", *names))

    import pytest, torch
    from harness import Tester

    @pytest.mark.parametrize("name", ["ReLU", "Sigmoid"])
    def test_it(name):
        tester = Tester(getattr(torch.nn, name)(), (torch.linspace(-1, 1, 8),), "cpu")
        tester.export().to_edge().partition().to_executorch()
        tester.run_method_and_compare_outputs()
        print(name, "is cached:", "cache" in tester.result.shortcuts)
"""
# Asks for the target as a case does, which spares the first run its own imports.
USES_CPU = "def test_it(): __import__('sys').audit('etconform.target', 'cpu')"
DEFECT = """
_sound = to_edge_transform_and_lower

def to_edge_transform_and_lower(programs, *arguments, **options):
    assert "sigmoid" not in str(programs), "a planted defect"
    return _sound(programs, *arguments, **options)
"""
IS_FRESH = """
    def test_it():
        assert "torch" not in __import__("sys").modules
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A project, beside an editable ExecuTorch: a namespace package of links into a checkout."""
    folder = tmp_path_factory.mktemp("watch")
    shutil.copytree(distribution("executorch").locate_file("executorch/exir"), folder / "exir")
    (folder / "site/executorch").mkdir(parents=True)
    (folder / "site/executorch/exir").symlink_to(folder / "exir")
    save(folder / "other/torchao.py", "")
    save(folder / "project/test_it.py", USES_CPU)
    (folder / "project/expectations").mkdir()
    return folder


@pytest.fixture(scope="module")
def watch(folder):
    from harness.core.cache import cache_folder
    from harness.targets.runner.build import runner_path

    runner_path()
    (folder / "cache").mkdir()
    for kept in cache_folder().iterdir():
        if kept.name != "lowering":
            (folder / "cache" / kept.name).symlink_to(kept)
    arguments = ("-s", "-p", "etconform_plugin", "--report", "out", "--deadline=900")
    environment = {"PYTHONPATH": folder / "site", "ETCONFORM_CACHE": folder / "cache"}
    with Watcher(folder / "project", *arguments, **environment) as watch:
        assert watch.verdicts() == ["1 passed"]
        yield watch


def test_an_edit_to_an_editable_executorch_gives_a_fresh_verdict(watch, folder):
    save(folder / "project/test_it.py", CASES)
    assert watch.verdicts() == ["2 passed"]
    assert "was loaded: False" not in watch.output
    assert "uses cpu" in watch.output

    with (folder / "exir/__init__.py").open("a") as source:
        source.write(DEFECT)
    assert watch.verdicts() == ["1 failed, 1 passed"]
    assert "a planted defect" in watch.output
    assert "ReLU is cached: False" in watch.output

    save(
        folder / "project/expectations/planted.toml",
        """
        format = 2

        [[expect]]
        suite = "*"
        case = "*Sigmoid*"
        target = "cpu"
        toolchain = { executorch = ">=1" }
        stage = "to_edge"
        message = "planted"
        verdict = "lowering_error"
        reason = "It was planted"
        """,
    )
    assert watch.verdicts() == ["1 passed, 1 xfailed"]
    assert "ReLU is cached: True" in watch.output
    assert "was loaded: False" not in watch.output
    assert "Starting afresh" not in watch.output


@pytest.mark.parametrize(
    ("set_up", "reason"),
    [
        ("import os; os.environ['ATEN_CPU_CAPABILITY'] = 'default'", "set ATEN_CPU_CAPABILITY"),
        ("import sys; sys.path.insert(0, '../other')", "another 'torchao'"),
        (
            "import sys; setattr(sys.modules.get('executorch.exir', sys), 'to_edge', None)",
            "replace executorch.exir.to_edge",
        ),
    ],
)
def test_set_up_that_an_import_could_see_gets_a_fresh_process(watch, folder, set_up, reason):
    save(folder / "project/test_it.py", f"    {set_up}\n{IS_FRESH}")
    assert watch.verdicts() == ["1 passed"]
    assert reason in watch.output
