"""Bounds on memory and time, checked before anything is allocated or computed."""

from fvp.ethosu.errors import NotModelledError

# Values are held in 64 bits, so a feature map at the limit takes 256 MiB.
MAX_ELEMENTS = 1 << 25
MAX_WEIGHTS = 1 << 26
MAX_KERNEL_TAPS = 1 << 16
MAX_REGION_BYTES = 1 << 30
MAX_LOOP_ITERATIONS = 10_000
MAX_PATHS = 10_000
# A U85 chains four operations at most.
MAX_CHAIN = 16
# Element operations in one run: some minutes of computing.
MAX_WORK = 1 << 37


def require_within(amount: int, limit: int, what: str) -> None:
    """Raise NotModelledError if `amount` is above `limit`. `what` names the unit."""
    if amount > limit:
        raise NotModelledError(f"{amount:,} {what} exceed the emulator's limit of {limit:,}")
