"""Small git repositories, made to order."""

from tests.support import run

_IDENTITY = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
WITHOUT_CONFIG = {"GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1"}


def git(folder, *words):
    finished = run("git", *_IDENTITY, *words, cwd=folder, **WITHOUT_CONFIG)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout.strip()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def commit(folder, files):
    """Write `files`, commit everything in `folder`, and return the commit."""
    write(folder, files)
    git(folder, "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", "A change")
    return git(folder, "rev-parse", "HEAD")
