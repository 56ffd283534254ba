"""A receiver of webhooks on loopback, which checks each with the standard's own library."""

import base64
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from standardwebhooks import Webhook

SECRET = "whsec_" + base64.b64encode(b"a test's secret of thirty-two b.").decode()


class Receiver(ThreadingHTTPServer):
    """A path that ends in `/500,410` gets those statuses in turn, and then 200."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.requests = f"http://127.0.0.1:{self.server_port}", []
        self.prefix = f"{self.url}/hooks"

    def about(self, run):
        return [each for each in self.requests if each.summary["id"] == run.id]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body, headers = self.rfile.read(int(self.headers["content-length"])), dict(self.headers)
        summary = Webhook(SECRET).verify(body, headers)
        earlier = sum(each.summary["id"] == summary["id"] for each in self.server.requests)
        self.server.requests.append(
            SimpleNamespace(path=self.path, body=body, headers=headers, summary=summary)
        )
        statuses = [int(word) for word in self.path.rpartition("/")[2].split(",") if word.isdecimal()]
        self.send_response([*statuses[earlier:], 200][0])
        self.send_header("location", "/elsewhere")
        self.send_header("set-cookie", "tenant=a")
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def receiving():
    with Receiver() as receiver:
        thread = threading.Thread(target=receiver.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield receiver
        finally:
            receiver.shutdown()
            thread.join()
