"""Proxies on loopback. Each dials only the one API server that it was made for."""

import http.client
import select
import socket
import socketserver
import ssl
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler
from urllib.parse import urlsplit

import trustme


class _Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, handler, scheme, upstream, names=("127.0.0.1",), ca=None):
        super().__init__(("127.0.0.1", 0), handler)
        self.scheme = scheme
        self.url = f"{scheme}://127.0.0.1:{self.server_address[1]}"
        self.upstream = ("127.0.0.1", urlsplit(upstream).port)
        self.seen = []
        ca = ca or trustme.CA()
        self.ca_pem = ca.cert_pem.bytes()
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        ca.issue_cert(*names).configure_cert(self._tls)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, connection, address):
        with suppress(OSError):
            if self.scheme == "https":
                connection = self._tls.wrap_socket(connection, server_side=True)
            with connection:
                super().finish_request(connection, address)


class Tunnel(_Proxy):
    """An http, https or socks5 forward proxy. `seen` holds each (target, login) asked of it."""

    def __init__(self, scheme, upstream, **options):
        super().__init__(_Socks if scheme == "socks5" else _Connect, scheme, upstream, **options)

    def splice(self, client):
        with socket.create_connection(self.upstream) as server:
            other = {client: server, server: client}
            while True:
                for ready in select.select(list(other), [], [])[0]:
                    if not (data := ready.recv(2**16)):
                        return
                    other[ready].sendall(data)


class _Connect(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.server.seen.append((self.path, self.headers.get("Proxy-Authorization")))
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.server.splice(self.connection)


class _Socks(socketserver.StreamRequestHandler):
    def handle(self):
        read, write = self.rfile.read, self.wfile.write

        def counted():
            return read(read(1)[0])

        read(1)
        login = None
        if 2 in counted():
            write(b"\5\2")
            read(1)
            login = f"{counted().decode()}:{counted().decode()}"
            write(b"\1\0")
        else:
            write(b"\5\0")
        host = counted().decode() if read(4)[3] == 3 else socket.inet_ntoa(read(4))
        self.server.seen.append((f"{host}:{int.from_bytes(read(2))}", login))
        write(b"\5\0\0\1" + bytes(6))
        self.server.splice(self.connection)


class Gateway(_Proxy):
    """A reverse proxy that serves the API under `prefix`, for requests other than watches.

    `seen` holds each request. The next requests take their fate from `faults`:
    "drop" (forward it, then hang up), "hang", or bytes to answer with before hanging up.
    """

    def __init__(self, sandbox, scheme="https", prefix="", **options):
        super().__init__(_Forward, scheme, sandbox.servers[0], **options)
        self.prefix = prefix
        self.faults = []
        self.upstream_tls = ssl.create_default_context(cafile=sandbox.ca_file)


class _Request:
    def __init__(self, handler):
        self.method, self.path, self.headers = handler.command, handler.path, handler.headers
        self.port = handler.client_address[1]


class _Forward(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def forward(self):
        gateway = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = gateway.faults.pop(0) if gateway.faults else None
        gateway.seen.append(_Request(self))
        self.close_connection = fault is not None
        if fault == "hang":
            self.rfile.read()
        elif isinstance(fault, bytes):
            self.wfile.write(fault)
            if fault.endswith(b"chunked\r\n\r\n"):  # a stream that opens and then says nothing
                self.rfile.read()
        elif not self.path.startswith(f"{gateway.prefix}/"):
            self.send_error(404)
        else:
            api = http.client.HTTPSConnection(*gateway.upstream, context=gateway.upstream_tls)
            with closing(api):
                api.request(self.command, self.path[len(gateway.prefix) :], body, self.headers)
                response = api.getresponse()
                content = response.read()
            if fault != "drop":
                self.send_response(response.status)
                self.send_header("Content-Type", response.getheader("Content-Type"))
                self.send_header("Content-Length", len(content))
                self.send_header("Set-Cookie", "route=1")
                self.end_headers()
                self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = forward

    def log_message(self, *_):
        pass
