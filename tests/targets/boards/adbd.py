"""The device's side of adb's wire protocol: the handshake, streams, `shell` and `sync`."""

import contextlib
import itertools
import os
import queue
import socket
import struct
import threading

from tests.servers import LOOPBACK

_HEADER = struct.Struct("<4s5I")
_VERSION, _MOST_DATA, _CHUNK = 0x01000001, 1 << 20, 1 << 16
_AUTH_TOKEN, _AUTH_PUBLIC_KEY = 1, 3
_STDOUT, _EXIT = 1, 3


class Adbd:
    """`device` has `shell(line)`, `store(path, data)`, `fetch(path)` and `local(path)`."""

    def __init__(self, device, *, trusting=True, shell_v2=True):
        self._device = device
        self._trusting = trusting
        self._features = b"shell_v2" if shell_v2 else b""
        self._listener = socket.create_server((LOOPBACK, 0))
        self._links = []
        self.serial = f"{LOOPBACK}:{self._listener.getsockname()[1]}"
        _start(self._accept)

    @property
    def is_linked(self):
        return bool(self._links)

    def unplug(self):
        """adb's server then tries to connect again."""
        while self._links:
            with contextlib.suppress(OSError), self._links.pop() as link:
                link.shutdown(socket.SHUT_RDWR)

    def close(self):
        with contextlib.suppress(OSError), self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
        self.unplug()

    def _accept(self):
        while True:
            link = self._listener.accept()[0]
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._links.append(link)
            _start(self._serve, link)

    def _serve(self, link):
        lock, streams, numbers = threading.Lock(), {}, itertools.count(1)

        def send(kind, first, second, data=b""):
            magic = int.from_bytes(kind, "little") ^ 0xFFFFFFFF
            with lock:
                link.sendall(_HEADER.pack(kind, first, second, len(data), sum(data), magic) + data)

        with link.makefile("rb") as incoming:
            while len(header := incoming.read(_HEADER.size)) == _HEADER.size:
                kind, first, second, size, _, _ = _HEADER.unpack(header)
                data = incoming.read(size)
                if kind == b"CNXN" and self._trusting:
                    send(b"CNXN", _VERSION, _MOST_DATA, b"device::features=" + self._features)
                elif kind == b"CNXN" or (kind == b"AUTH" and first != _AUTH_PUBLIC_KEY):
                    # Nobody ever accepts the prompt that the public key would bring up.
                    send(b"AUTH", _AUTH_TOKEN, 0, os.urandom(20))
                elif kind == b"OPEN":
                    number = next(numbers)
                    streams[number] = _Stream(send, number, first)
                    send(b"OKAY", number, first)
                    _start(self._service, streams[number], data.rstrip(b"\0").decode())
                elif second in streams:
                    streams[second].receive(kind, data)
        for stream in streams.values():
            stream.receive(b"CLSE", b"")

    def _service(self, stream, request):
        service, _, line = request.partition(":")
        with contextlib.closing(stream):
            if service == "sync":
                return self._sync(stream)
            status, output = self._device.shell(line)
            if "v2" not in service.split(","):
                return stream.write(output.replace(b"\n", b"\r\n"))
            for start in range(0, len(output), 1024):
                piece = output[start : start + 1024]
                stream.write(struct.pack("<BI", _STDOUT, len(piece)) + piece)
            return stream.write(struct.pack("<BIB", _EXIT, 1, status & 0xFF))

    def _sync(self, stream):
        while (request := stream.read(4)) != b"QUIT":
            path = stream.read(stream.number()).decode()
            if request == b"STAT":
                stream.write(b"STAT" + _status(self._device.local(path)))
            elif request == b"LIST":
                for entry in self._device.local(path).iterdir():
                    stream.write(b"DENT" + _status(entry) + _sized(entry.name.encode()))
                stream.write(b"DONE" + bytes(16))
            elif request == b"SEND":
                data = bytearray()
                while stream.read(4) == b"DATA":
                    data += stream.read(stream.number())
                stream.number()
                refusal = self._device.store(path.rpartition(",")[0], bytes(data))
                stream.write(b"FAIL" + _sized(refusal) if refusal else b"OKAY" + bytes(4))
            elif request == b"RECV":
                data = self._device.fetch(path)
                for start in range(0, len(data), _CHUNK):
                    stream.write(b"DATA" + _sized(data[start : start + _CHUNK]))
                stream.write(b"DONE" + bytes(4))


class _Stream:
    def __init__(self, send, own, peer):
        self._send = lambda kind, data=b"": send(kind, own, peer, data)
        self._arrived, self._acknowledged = queue.Queue(), queue.Queue()
        self._unread = bytearray()

    def receive(self, kind, data):
        if kind == b"WRTE":
            self._send(b"OKAY")
            self._arrived.put(data)
        elif kind == b"OKAY":
            self._acknowledged.put(True)
        elif kind == b"CLSE":
            self._arrived.put(None)
            self._acknowledged.put(False)

    def read(self, size):
        while len(self._unread) < size:
            if (data := self._arrived.get()) is None:
                raise ConnectionResetError
            self._unread += data
        taken, self._unread = bytes(self._unread[:size]), self._unread[size:]
        return taken

    def number(self):
        return int.from_bytes(self.read(4), "little")

    def write(self, data):
        self._send(b"WRTE", data)
        if not self._acknowledged.get():
            raise ConnectionResetError

    def close(self):
        self._send(b"CLSE")


def _sized(data):
    return struct.pack("<I", len(data)) + data


def _status(path):
    if not path.exists():
        return bytes(12)
    status = path.stat()
    return struct.pack("<3I", status.st_mode, status.st_size, int(status.st_mtime))


def _start(function, *arguments):
    def until_the_link_breaks():
        with contextlib.suppress(OSError):
            function(*arguments)

    threading.Thread(target=until_the_link_breaks, daemon=True).start()
