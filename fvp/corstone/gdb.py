"""A client of GDB's remote protocol: as much as it takes to steer a Cortex-M core under QEMU."""

import socket
import struct
import time

SP, LR, PC = 13, 14, 15
# QEMU takes packets of 4,096 characters, and a byte is two.
_CHUNK_BYTES = 2000


class StubError(Exception):
    """The stub refused a request, such as one for memory that does not exist."""


class GdbStub:
    """A stopped core behind `connection`.

    Every method raises TimeoutError after `expiry`, a time on the monotonic clock, and
    ConnectionError if the other side has gone.
    """

    def __init__(self, connection: socket.socket, expiry: float) -> None:
        self.expiry = expiry
        self._connection = connection
        self._received = b""

    def read(self, address: int, size: int) -> bytes:
        """Return `size` bytes of memory."""
        return b"".join(
            bytes.fromhex(self._ask(f"m{address + start:x},{min(size - start, _CHUNK_BYTES):x}"))
            for start in range(0, size, _CHUNK_BYTES)
        )

    def read_words(self, address: int, count: int) -> tuple[int, ...]:
        """Return `count` 32-bit words of memory."""
        return struct.unpack(f"<{count}I", self.read(address, 4 * count))

    def write(self, address: int, data: bytes) -> None:
        """Write `data` to memory."""
        for start in range(0, len(data), _CHUNK_BYTES):
            chunk = data[start : start + _CHUNK_BYTES]
            self._ask(f"M{address + start:x},{len(chunk):x}:{chunk.hex()}")

    def write_word(self, address: int, word: int) -> None:
        """Write one 32-bit word to memory."""
        self.write(address, struct.pack("<I", word))

    def registers(self) -> list[int]:
        """Return r0 to r15."""
        return list(struct.unpack_from("<16I", bytes.fromhex(self._ask("g"))))

    def set_registers(self, values: list[int]) -> None:
        """Set r0 to r15."""
        self._ask(f"G{struct.pack('<16I', *values).hex()}")

    def add_breakpoint(self, address: int) -> None:
        """Stop whenever the core comes to `address`."""
        self._ask(f"Z0,{address:x},2")

    def remove_breakpoint(self, address: int) -> None:
        """Undo `add_breakpoint`."""
        self._ask(f"z0,{address:x},2")

    def resume(self) -> list[int]:
        """Run to the next breakpoint, and return the registers there."""
        self._ask("c")
        return self.registers()

    def _ask(self, request: str) -> str:
        body = request.encode()
        self._connection.sendall(b"$%s#%02x" % (body, sum(body) & 0xFF))
        # An answer is `$BODY#XX`. QEMU wants no acknowledgement, and the socket loses no bytes.
        while self._received[-3:-2] != b"#":
            if (left := self.expiry - time.monotonic()) <= 0:
                raise TimeoutError
            self._connection.settimeout(left)
            if not (chunk := self._connection.recv(1 << 16)):
                raise ConnectionResetError
            self._received += chunk
        answer = self._received[:-3].rpartition(b"$")[2].decode()
        self._received = b""
        if answer[:1] in ("", "E"):
            raise StubError(f"QEMU refused the request {request[:24]}")
        return answer
