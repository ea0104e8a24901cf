"""An HTTP proxy on loopback that records traffic and lets a test inject a fault during a run."""

import re
import selectors
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

THROTTLED = b"HTTP/1.1 429 Too Many Requests\r\nRetry-After: 600\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
REQUEST_LINE = re.compile(rb"([A-Z]+) http://127\.0\.0\.1:(\d+)(\S*)")


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        proxy, downstream = self.server, self.request
        with suppress(OSError), socket.socket() as upstream, selectors.DefaultSelector() as selector:
            selector.register(downstream, selectors.EVENT_READ)
            for connection in (downstream, upstream):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (sender := selector.select()[0][0].fileobj).recv(2**16):
                proxy.traffic.append(data)
                if sender is downstream and (line := REQUEST_LINE.match(data)):
                    proxy.paths.append(line[3].decode())
                    proxy.on_request(proxy)
                    if fault := proxy.fault:
                        if fault == "throttle":
                            downstream.sendall(THROTTLED)
                        while fault != "disconnect" and downstream.recv(2**16):
                            pass
                        return
                    if len(selector.get_map()) == 1:
                        upstream.connect(("127.0.0.1", int(line[2])))
                        selector.register(upstream, selectors.EVENT_READ)
                    data = line[1] + b" " + line[3] + data[line.end() :]
                (upstream if sender is downstream else downstream).sendall(data)


class _Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128


@contextmanager
def route_through_proxy(profile, on_request=lambda proxy: None):
    """Add the proxy to the file `profile`. `on_request` may set `proxy.fault` to disconnect, stall or throttle."""
    with _Proxy(("127.0.0.1", 0), _Handler) as proxy:
        proxy.on_request, proxy.fault, proxy.traffic, proxy.paths = on_request, None, [], []
        with profile.open("a") as file:
            file.write(f'\n[network]\nproxy = "http://127.0.0.1:{proxy.server_address[1]}"\n')
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
