"""A real HTTP receiver for webhooks, a mail server, and a real mosquitto with a subscriber."""

import email
import email.policy
import getpass
import json
import socket
import socketserver
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from paho.mqtt import publish
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from common.config.file import editing, entry
from tests.support.needs import program
from tests.support.processes import eventually, free_port, running

SIGNING_SECRET = "whsec_c2lnbmluZy1rZXktZm9yLXRoZS10ZXN0cw=="


@dataclass
class Request:
    path: str
    headers: object
    body: bytes
    status: int
    time_s: float

    @property
    def notice(self):
        return json.loads(self.body)


class Receiver:
    """Listens while it is entered, on the same port each time. `answer(notice)` is a status."""

    def __init__(self, answer=lambda notice: 204, *, headers=(), certificate=None):
        self.answer, self.headers, self.certificate = answer, dict(headers), certificate
        self.port = free_port()
        self.url = f"http{'s' if certificate else ''}://127.0.0.1:{self.port}/hook"
        self.requests = []

    def taken(self, type=None):
        notices = [request.notice for request in self.requests if request.status < 300]
        return [notice for notice in notices if type in (None, notice["type"])]

    def __enter__(receiver):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                status = receiver.answer(json.loads(body))
                receiver.requests.append(
                    Request(self.path, self.headers, body, status, time.time())
                )
                self.send_response(status)
                for name, value in receiver.headers.items():
                    self.send_header(name, value)
                self.end_headers()

            def log_message(self, *arguments):
                pass

        server = receiver._server = ThreadingHTTPServer(("127.0.0.1", receiver.port), Handler)
        if receiver.certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(receiver.certificate, receiver.certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        return receiver

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()


@contextmanager
def mail_server():
    """Gives its port, and a list of the messages that grows."""
    messages = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220 ready\r\n")
            for line in self.rfile:
                if line.upper().startswith(b"DATA"):
                    self.wfile.write(b"354 go on\r\n")
                    data = b"".join(iter(self.rfile.readline, b".\r\n"))
                    messages.append(email.message_from_bytes(data, policy=email.policy.default))
                self.wfile.write(b"221 bye\r\n" if line.upper()[:4] == b"QUIT" else b"250 ok\r\n")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        yield server.server_address[1], messages
        server.shutdown()


class Mosquitto:
    """Sessions and retained messages last from one `running` to the next."""

    def __init__(self, folder, *, password=None, certificate=None, rules=None):
        folder.mkdir()
        self.folder, self.port, self._own_port = folder, free_port(), free_port()
        lines = [f"user {getpass.getuser()}", "per_listener_settings true", "persistence true"]
        lines += [f"persistence_location {folder}/"]
        lines += [f"listener {self._own_port} 127.0.0.1", "allow_anonymous true"]
        lines += [f"listener {self.port} 127.0.0.1", f"allow_anonymous {str(not password).lower()}"]
        if password:
            login = folder / "passwords", "viewfuse", password
            subprocess.run([program("mosquitto_passwd"), "-b", "-c", *login], check=True)
            lines += [f"password_file {folder / 'passwords'}"]
        if certificate:
            lines += [f"certfile {certificate}", f"keyfile {certificate.with_suffix('.key')}"]
        if rules:
            (folder / "rules").write_text(rules)
            lines += [f"acl_file {folder / 'rules'}"]
        (folder / "mosquitto.conf").write_text("\n".join(lines) + "\n")

    @contextmanager
    def running(self):
        command = [
            program("mosquitto", "/usr/sbin/mosquitto"),
            "-c",
            self.folder / "mosquitto.conf",
        ]
        with running(command, self.folder / "log"):
            address = "127.0.0.1", self.port
            eventually(lambda: socket.create_connection(address).close() is None, "mosquitto")
            yield self

    def publish(self, topic, text, *, retain=False):
        publish.single(topic, text, 1, retain, "127.0.0.1", self._own_port)

    @contextmanager
    def subscription(self):
        """A list of (topic, text) that grows, from a session that the broker keeps."""
        messages, subscribed = [], threading.Event()
        client = Client(CallbackAPIVersion.VERSION2, "subscriber", clean_session=False)
        client.on_message = lambda _c, _u, m: messages.append(
            (m.topic, m.payload.decode("latin-1"))
        )
        client.on_subscribe = lambda *_: subscribed.set()
        client.connect("127.0.0.1", self._own_port)
        client.subscribe("#", qos=1)
        client.loop_start()
        try:
            assert subscribed.wait(30)
            yield messages
        finally:
            client.disconnect()
            client.loop_stop()


def add_webhook(site, name, url, **settings):
    site.write_secret("signing", SIGNING_SECRET)
    site.write_secret(f"{name}-address", url)
    secrets = {"url_secret": f"{name}-address", "signing_secret": "signing"}
    with editing(site.config_path) as document:
        entry(document, "notifications", "webhooks")[name] = secrets | settings


def add_service(site, name, address, **settings):
    site.write_secret(f"{name}-address", address)
    with editing(site.config_path) as document:
        section = entry(document, "notifications", "apprise")
        section[name] = {"url_secret": f"{name}-address", **settings}


def add_broker(site, name, port, **settings):
    with editing(site.config_path) as document:
        entry(document, "notifications", "mqtt")[name] = {
            "host": "127.0.0.1",
            "port": port,
            **settings,
        }
