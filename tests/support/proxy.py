"""A TCP proxy on loopback, through which a test breaks a connection in chosen ways."""

import base64
import contextlib
import hashlib
import queue
import random
import re
import socket
import threading
import time

from tests.support.processes import free_port


class Login:
    """Asks for a Basic or Digest login, as RTSP and HTTP both do, and counts the wrong ones."""

    def __init__(self, scheme, user, password):
        self.scheme, self.user, self.password = scheme, user, password
        self.failures = 0

    def refusal(self, request):
        """The answer to a request that may not pass, else None."""
        method, _, protocol = request.partition("\r\n")[0].split()
        offered = re.search(r"(?im)^Authorization: \w+ (.*)\r$", request)
        if offered and self._is_right(method, offered[1]):
            return None
        self.failures += bool(offered)
        sequence = "".join(re.findall(r"(?m)^CSeq: .*\n", request))
        nonce = ', nonce="1f2e"' if self.scheme == "Digest" else ""
        return (
            f"{protocol} 401 Unauthorized\r\n{sequence}Content-Length: 0\r\n"
            f'WWW-Authenticate: {self.scheme} realm="camera"{nonce}\r\n\r\n'
        ).encode()

    def _is_right(self, method, offered):
        def md5(*parts):
            return hashlib.md5(":".join(parts).encode()).hexdigest()

        if self.scheme == "Basic":
            return offered == base64.b64encode(f"{self.user}:{self.password}".encode()).decode()
        fields = dict(re.findall(r'(\w+)="([^"]*)"', offered))
        secret = md5(self.user, "camera", self.password)
        return fields["response"] == md5(secret, "1f2e", md5(method, fields["uri"]))


class Proxy:
    """Forwards `port` to `target`. Use it as a context manager."""

    def __init__(self, target, *, on=True, login=None, jitter_s=0.0, delay_s=0.0):
        self.target = target
        self.port = free_port()
        self.login = login
        self.jitter_s = jitter_s
        """Everything is delayed by up to this long, at random but in order."""
        self.delay_s = delay_s
        """And by this long, each way."""
        self.cut = False
        """While set, nothing passes either way. It passes afterwards, as TCP sends it again."""
        self.connections = 0
        self.media = None
        """If set, each RTP packet of an RTSP stream goes through it: bytes to bytes, or None."""
        self.reports = None
        """The same for RTCP packets."""
        self._stalled = False
        self._listener = None
        self._sockets = set()
        if on:
            self.mend()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.switch_off()

    def stall(self):
        """Connections stay open but carry nothing, even after `mend`."""
        self._stalled = True

    def hang_up(self):
        for each in list(self._sockets):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def switch_off(self):
        if self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
            self._listener.close()
            self._listener = None
        self.hang_up()

    def mend(self):
        """New connections work."""
        self._stalled, self.cut, self.media = False, False, None
        if not self._listener:
            self._listener = socket.create_server(("127.0.0.1", self.port))
            threading.Thread(target=self._accept, args=[self._listener], daemon=True).start()

    def _accept(self, listener):
        with contextlib.suppress(OSError):
            while True:
                client, _ = listener.accept()
                self.connections += 1
                threading.Thread(target=self.serve, args=[client], daemon=True).start()

    def serve(self, client):
        """Forwards one accepted connection, until it ends."""
        with contextlib.suppress(OSError), client, socket.socket() as server:
            server.connect(("127.0.0.1", self.target))
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets |= {client, server}
            answers = threading.Thread(target=self._answers, args=[server, client], daemon=True)
            answers.start()
            send = self._sender(server)
            try:
                while data := client.recv(65536):
                    is_request = self.login and not data.startswith(b"$")
                    if is_request and (refusal := self.login.refusal(data.decode("latin-1"))):
                        client.sendall(refusal)
                    else:
                        send(data)
            finally:
                self._sockets -= {client, server}
                server.shutdown(socket.SHUT_RDWR)
                answers.join()

    def _answers(self, server, client):
        dead, send = False, self._sender(client)
        with contextlib.suppress(OSError), server.makefile("rb") as stream:
            is_rtsp = stream.peek(1).startswith(b"RTSP")
            while data := self._next_rtsp(stream) if is_rtsp else stream.read1():
                dead |= self._stalled
                change = {b"$\0": self.media, b"$\1": self.reports}.get(data[:2])
                if change and is_rtsp:
                    packet = change(data[4:])
                    data = data[:2] + len(packet).to_bytes(2) + packet if packet else b""
                if not dead:
                    send(data)
            if not dead:
                client.shutdown(socket.SHUT_RDWR)

    def _sender(self, connection):
        """Sends directly until the first delay or cut, and from then on through a queue."""
        waiting, dice = queue.SimpleQueue(), random.Random(connection.fileno())

        def deliver():
            while connection.fileno() >= 0:
                with contextlib.suppress(OSError, queue.Empty):
                    due_s, data = waiting.get(timeout=1)
                    time.sleep(max(0.0, due_s - time.monotonic()))
                    while self.cut and connection.fileno() >= 0:
                        time.sleep(0.05)
                    connection.sendall(data)

        delivery = threading.Thread(target=deliver, daemon=True)

        def send(data):
            if not delivery.ident:
                if not (self.jitter_s or self.delay_s or self.cut):
                    connection.sendall(data)
                    return
                delivery.start()
            waiting.put((time.monotonic() + self.delay_s + dice.uniform(0, self.jitter_s), data))

        return send

    @staticmethod
    def _next_rtsp(stream):
        """One interleaved packet, or one line of an answer."""
        first = stream.read(1)
        if first != b"$":
            return first and first + stream.readline()
        header = stream.read(3)
        return first + header + stream.read(int.from_bytes(header[1:]))
