"""The reasons why a board did not take a program. None says anything about the program."""


class Unavailable(Exception):
    """A board cannot be used. `state` is one word, and `text` gives the cause and the remedy."""

    def __init__(self, state: str, text: str, log: str = "") -> None:
        super().__init__(text)
        self.state = state
        self.text = text
        self.log = log


class BoardFault(Unavailable):
    """The rig failed."""


class Unfit(Unavailable):
    """The board is sound, but not for this program."""


class Busy(Unavailable):
    """Somebody else has it."""


def last_lines(text: str, count: int = 3) -> str:
    """Return the last `count` lines of `text` as one short line, to quote in a message."""
    return " ".join(line.strip() for line in text.strip().splitlines()[-count:])[-600:]
