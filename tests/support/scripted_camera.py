"""A camera on loopback whose every answer a test writes, in HTTP or RTSP."""

import contextlib
import hashlib
import itertools
import re
import socket
import socketserver
import ssl
import threading
import time

import cv2
import numpy as np

MULTIPART = b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace;boundary=b\r\n\r\n"
PICTURE = cv2.imencode(".jpg", np.random.default_rng(0).integers(0, 255, (48, 64), np.uint8))[1]
PICTURE = PICTURE.tobytes()


@contextlib.contextmanager
def scripted_camera(answer, *, behind=None, certificate=None):
    """Yields the server, with `host` and `requests`.

    `answer(request)` gives bytes, an iterator of bytes that ends the connection, or None to let
    the RTSP server on the port `behind` answer.
    """

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                if behind:
                    far = stack.enter_context(socket.create_connection(("127.0.0.1", behind)))
                    stack.callback(far.shutdown, socket.SHUT_RDWR)
                    threading.Thread(target=self.copy, args=[far], daemon=True).start()
                while data := self.request.recv(65536):
                    if data.startswith(b"$"):
                        continue
                    server.requests.append(request := data.decode("latin-1"))
                    if (reply := answer(request)) is None:
                        far.sendall(data)
                    elif isinstance(reply, bytes):
                        self.request.sendall(reply)
                    else:
                        for piece in reply:
                            self.request.sendall(piece)
                        return

        def copy(self, far):
            with contextlib.suppress(OSError):
                while data := far.recv(65536):
                    self.request.sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads, server.requests = True, []
        server.host = f"127.0.0.1:{server.server_address[1]}"
        with serving_forever(server, certificate):
            yield server


@contextlib.contextmanager
def serving_forever(server, certificate):
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, certificate.with_suffix(".key"))
        server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    try:
        yield
    finally:
        server.shutdown()


def status(request, code, *headers):
    protocol = request.partition("\r\n")[0].split()[-1]
    lines = [f"{protocol} {code} Reason", *re.findall(r"CSeq: \d+", request), *headers]
    return "\r\n".join([*lines, "Content-Length: 0", "", ""]).encode()


def mjpeg():
    yield MULTIPART
    for part in itertools.repeat(b"--b\r\nContent-Type: image/jpeg\r\n\r\n" + PICTURE + b"\r\n"):
        yield part
        time.sleep(0.05)


def has_digest(request, user, password, nonce, algorithm):
    """Whether the request answers a challenge for the realm "cam", as RFC 7616 says."""

    def digest(*parts):
        name = algorithm.removesuffix("-sess").replace("SHA-", "sha").replace("-", "_")
        return hashlib.new(name, ":".join(parts).encode()).hexdigest()

    method, uri, _ = request.split(" ", 2)
    given = dict(re.findall(r'(\w+)="?([^",\r]*)', request.partition("Digest ")[2]))
    secret = digest(user, "cam", password)
    if algorithm.endswith("-sess"):
        secret = digest(secret, nonce, given.get("cnonce", ""))
    counted = [given[name] for name in ("nc", "cnonce", "qop") if name in given]
    return given.get("response") == digest(secret, nonce, *counted, digest(method, uri))
