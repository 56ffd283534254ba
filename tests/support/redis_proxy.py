"""A loopback proxy in front of a test's own Redis, which can be slow, go silent or be pointed elsewhere."""

import socket
import threading
import time
from contextlib import suppress


class Proxy:
    """`rate` is in bytes a second, for each direction of each connection. Set `target` to another port to
    send new connections there, as a managed Redis does with its name in a failover."""

    def __init__(self, target, rate=None, delay=0):
        self.target, self._rate, self._delay = target, rate, delay
        self.requests = 0
        """How many writes have gone towards Redis. Those that come within `delay` seconds count as one."""
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets, self._silent = [], set()
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        threading.Thread(target=self._accept, daemon=True).start()

    def silence(self):
        """Swallow all that the open connections carry, and tell neither end. New connections work."""
        self._silent = set(self._sockets)

    def cut(self):
        """Break the open connections. New ones work."""
        for each in list(self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                self._sockets += [near, far := socket.create_connection(("127.0.0.1", self.target))]
                for ends in ((near, far), (far, near)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=(*ends, ends[0] is near), daemon=True).start()

    def _pump(self, source, sink, outward):
        with suppress(OSError):
            while data := source.recv(2**16):
                if source not in self._silent:
                    self.requests += outward
                    time.sleep(self._delay)
                    sink.sendall(data)
                    time.sleep(len(data) / self._rate if self._rate else 0)
        if source not in self._silent:
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        for each in (self._listener, *self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
