"""fakeredis as a server on a loopback port, for a machine that has no Redis."""

from __future__ import annotations

import sys
from typing import Any

from fakeredis import TcpFakeServer


def serve(port: int) -> None:
    server: Any = TcpFakeServer(("127.0.0.1", port), bind_and_activate=False)

    class Handler(server.RequestHandlerClass):  # type: ignore[misc]
        disable_nagle_algorithm = True  # With Nagle's algorithm, every reply to a pipeline waits 40 ms.

        def setup(self) -> None:
            super().setup()
            self.writer.write = self._write

        def _write(self, reply: bytes) -> None:
            # fakeredis writes to a non-blocking socket, and drops the connection if a reply fills the buffer.
            self.connection.setblocking(True)
            self.connection.sendall(reply)
            self.connection.setblocking(False)

    server.RequestHandlerClass = Handler
    server.request_queue_size = 128
    server.server_bind()
    server.server_activate()
    server.serve_forever()


if __name__ == "__main__":
    serve(int(sys.argv[1]))
