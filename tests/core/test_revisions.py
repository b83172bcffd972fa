import base64
import hashlib
import json
import sys
import time

import pytest
from pydantic import ValidationError

from harness.certification.disclosure import disclosed
from harness.core.revisions import Revision, revisions
from tests.repositories import commit, write
from tests.sample_results import result
from tests.support import run

STATED = "5" * 40
FILES = {"exir/__init__.py": "A = 1\n", "version.py": f"git_version: str = '{STATED}'\n"}
SCRIPT = """
import sys
from harness.core import revisions
sys.path[:] = [*sys.argv[1:], *(path for path in sys.path if "site-packages" not in path)]
print(revisions.revisions()["executorch"].model_dump_json())
"""


def revision(*path, **environment):
    """Return ExecuTorch's revision in a process that finds its packages in `path`."""
    # A process's start is known to a hundredth of a second, and the files must be older.
    time.sleep(0.03)
    finished = run(sys.executable, "-c", SCRIPT, *path, **environment)
    assert finished.returncode == 0, finished.stderr
    return Revision.model_validate_json(finished.stdout)


def install(site, files, version="1.6.0", **metadata):
    write(site / "executorch", files)
    digests = {name: hashlib.sha256(text.encode()).digest() for name, text in files.items()}
    rows = [
        f"executorch/{name},sha256={base64.urlsafe_b64encode(digest).decode().rstrip('=')},1\n"
        for name, digest in digests.items()
    ]
    metadata |= {"METADATA": f"Name: executorch\nVersion: {version}\n", "RECORD": "".join(rows)}
    write(site / "executorch-1.6.0.dist-info", metadata)
    return site


def test_a_wheel_states_its_commit_whichever_repository_holds_it(tmp_path):
    site = install(tmp_path / "vendored", FILES)
    commit(tmp_path, {})
    clean = revision(site)
    assert (clean.commit, clean.dirty) == (STATED, False)
    write(site / "executorch", {"exir/__init__.py": "A = 2\n"})
    edited = revision(site)
    assert (edited.commit, edited.dirty) == (STATED, True)
    assert None is not edited.content != clean.content


@pytest.mark.parametrize(
    ("version", "source", "expected"),
    [
        ("1.6.0+cpu", {}, None),
        ("1.6.0+git4776f71", {}, "4776f71"),
        ("1.6.0", {"vcs_info": {"vcs": "git", "commit_id": "7" * 40}}, "7" * 40),
    ],
)
def test_other_ways_to_state_a_commit(tmp_path, version, source, expected):
    site, address = tmp_path / ".venv/site-packages", {"direct_url.json": json.dumps(source)}
    install(site, {"exir/__init__.py": ""}, version, **address)
    commit(tmp_path, {})
    assert revision(site).commit == expected


def test_a_checkout_is_found_through_its_links(tmp_path):
    checkout, other = tmp_path / "checkout", tmp_path / "other"
    # As ExecuTorch has it: a namespace of links, whose other part is beside the metadata.
    site = install(checkout / ".venv/site-packages", {"data/flatc": ""})
    write(checkout, {"src/executorch/version.py": FILES["version.py"], ".gitignore": ".venv"})
    (checkout / "src/executorch/exir").symlink_to("../../exir")
    first = commit(checkout, {"exir/__init__.py": "A = 1\n"})
    commit(other, {"file": ""})
    write(checkout, {"untracked.txt": ""})
    clean = revision(site, checkout / "src", GIT_DIR=other / ".git")
    assert (clean.commit, clean.dirty) == (first, False)

    write(checkout, {"exir/__init__.py": "A = 2\n"})
    edited = revision(site, checkout / "src")
    assert (edited.commit, edited.dirty) == (first, True)
    assert None is not edited.content != clean.content

    second = commit(checkout, {})
    assert revision(site, checkout / "src") == Revision(
        commit=second, dirty=False, content=edited.content
    )
    # The commit in version.py is that of the build, and would be wrong.
    assert revision(site, checkout / "src", PATH="") == Revision(content=edited.content)


def test_a_copy_that_a_repository_does_not_track_has_no_commit(tmp_path):
    commit(tmp_path, {"file": ""})
    write(tmp_path / "copy/executorch", FILES)
    found = revision(tmp_path / "copy", install(tmp_path / "site", {"data/flatc": ""}))
    assert (found.commit, found.dirty, bool(found.content)) == (None, None, True)


def test_the_installed_wheel_gives_the_commit_that_it_states():
    from executorch.version import git_version

    assert revisions()["executorch"].commit == git_version
    assert all(found.content for name, found in revisions().items() if name != "etconform")


def test_a_package_discloses_revisions_but_no_place(tmp_path):
    head = commit(tmp_path / "checkout", {"executorch/exir/__init__.py": ""})
    found = revision(tmp_path / "checkout", install(tmp_path / "site", {"data/flatc": ""}))
    text = disclosed(result(revisions={"executorch": found}), "smoke", "emulator").model_dump_json()
    assert head in text and tmp_path.name not in text


@pytest.mark.parametrize("field", ["commit", "content"])
def test_a_revision_cannot_hold_a_path(field):
    with pytest.raises(ValidationError):
        Revision(**{field: "/home/someone/executorch"})
