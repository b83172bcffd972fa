import sys
import textwrap
from pathlib import Path

import pytest
import torch

from harness.cli import main

HEAD = "import torch\nfrom torch import nn\n"


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    folder = tmp_path / "my models"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", sys.dont_write_bytecode)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def net():
    def write(source):
        Path("net.py").write_text(HEAD + textwrap.dedent(source))

    return write


@pytest.fixture
def etconform(capsys):
    """Returns the exit status, and all that was printed with its lines unwrapped."""

    def run(*words):
        status = main(list(words))
        printed = capsys.readouterr()
        return status, " ".join((printed.out + printed.err).split())

    return run
