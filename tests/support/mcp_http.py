"""An MCP server over HTTP that misbehaves as told. It speaks the protocol of 2025-06-18, with sessions."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PLAIN = {"name": "plain", "inputSchema": {"type": "object"}}


class ScriptedServer(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        self.pages = {None: {"tools": [PLAIN]}}
        """By cursor, the pages of tools."""
        self.answer = lambda arguments: {"content": [{"type": "text", "text": "ok"}]}
        self.sessions = set()
        self.lost_session_status = 404
        self.statuses = []
        """The statuses with which to refuse the next calls."""
        self.down = False
        self.calls, self.headers = [], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_error):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_args):
        pass

    def do_GET(self):
        self._send(405)

    def do_DELETE(self):
        self._send(200)

    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        method, params = request["method"], request.get("params") or {}
        server.headers.append(self.headers)
        if server.down:
            self._send(503)
        elif method == "initialize":
            server.sessions.add(session := uuid.uuid4().hex)
            hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
            self._reply(request, session, result={**hello, "serverInfo": {"name": "s", "version": "1"}})
        elif (session := self.headers["Mcp-Session-Id"]) not in server.sessions:
            self._send(server.lost_session_status if session else 400)
        elif "id" not in request:
            self._send(202)
        elif method == "tools/list" and params.get("cursor") in server.pages:
            self._reply(request, session, result=server.pages[params.get("cursor")])
        elif method == "tools/list":
            self._reply(request, session, error={"code": -32602, "message": "No such cursor."})
        elif server.statuses:
            self._send(server.statuses.pop())
        else:
            server.calls.append(params)
            self._reply(request, session, result=server.answer(params.get("arguments")))

    def _reply(self, request, session, **outcome):
        event = f"event: message\ndata: {json.dumps({'jsonrpc': '2.0', 'id': request['id'], **outcome})}\n\n"
        self._send(200, event.encode(), {"Content-Type": "text/event-stream", "Mcp-Session-Id": session})

    def _send(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
