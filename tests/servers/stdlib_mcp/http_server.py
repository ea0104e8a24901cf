"""A threaded HTTP/1.1 server on loopback."""

import json
import socket
import socketserver
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from urllib.parse import urlsplit


class HttpError(Exception):
    """An HTTP error response, which any request handler may raise."""

    def __init__(self, status, body=None, headers=None):
        self.status, self.body, self.headers = status, body, headers


class Exchange(BaseHTTPRequestHandler):
    """One request and its response, which is a JSON body or an event stream."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def finish(self):
        with suppress(ConnectionError):
            super().finish()

    def log_message(self, *_):
        """Disable the access log, which would write query strings to stderr."""

    def do_POST(self):
        self.route = urlsplit(self.path).path
        self.body = self._read_body()
        self.is_streaming = False
        try:
            self.server.service.serve(self)
        except HttpError as exception:
            self.send_json(exception.status, exception.body, exception.headers)
        if self.is_streaming:
            self.write_chunk("")

    do_GET = do_DELETE = do_POST

    def _read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline() or b"0", 16):
            body += self.rfile.read(size + 2)[:size]
        self.rfile.readline()
        return body

    def _send_head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def send_json(self, status, body=None, headers=None):
        payload = b"" if body is None else json.dumps(body).encode()
        content_type = {"Content-Type": "application/json; charset=utf-8"} if payload else {}
        self._send_head(status, {"Content-Length": str(len(payload)), **content_type, **(headers or {})})
        self.wfile.write(payload)

    def send_event(self, message):
        self.write_chunk(f"event: message\r\ndata: {json.dumps(message)}\r\n\r\n")

    def write_chunk(self, text):
        if not self.is_streaming:
            self.is_streaming = True
            self._send_head(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        data = text.encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.flush()

    def is_disconnected(self):
        try:
            return not self.connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except BlockingIOError:
            return False
        except ConnectionError:
            return True


class HttpServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.origin = f"http://127.0.0.1:{self.server_address[1]}"
