"""Length-prefixed JSON messages over a socket."""

import json
import socket
from typing import Any

_HEADER_BYTES = 8
_CHUNK_BYTES = 2**16


class Channel:
    """Raises OSError once the other side is gone, and ValueError on a malformed or oversized message."""

    def __init__(self, connection: socket.socket, max_bytes: int) -> None:
        self.socket = connection
        self._max_bytes = max_bytes
        self._unread = bytearray()

    def send(self, message: Any) -> None:
        body = json.dumps(message).encode()
        self.socket.sendall(len(body).to_bytes(_HEADER_BYTES) + body)

    def receive(self) -> Any:
        size = int.from_bytes(self._take(_HEADER_BYTES))
        if size > self._max_bytes:
            raise ValueError("a value is larger than the output limit")
        return json.loads(self._take(size).decode())

    def receive_rest(self) -> bytes:
        """Raw bytes, until the other side is gone."""
        while self._read():
            if len(self._unread) > self._max_bytes:
                raise ValueError("the output is larger than its limit")
        return bytes(self._unread)

    def _take(self, size: int) -> bytearray:
        while len(self._unread) < size:
            if not self._read():
                raise ConnectionError("the program ended early")
        taken = self._unread[:size]
        del self._unread[:size]
        return taken

    def _read(self) -> bool:
        chunk = self.socket.recv(_CHUNK_BYTES)
        self._unread += chunk
        return bool(chunk)
