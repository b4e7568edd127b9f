"""Real edges in threads of the test's own process, and a server that only listens to them."""

import itertools
import queue
import threading
import time
from collections import defaultdict
from contextlib import contextmanager

from common.config.folder import CameraId, Site
from common.features.recipe import Recipe
from common.link.messages import (
    DescriptorMessage,
    EvidencePiece,
    EvidenceRequest,
    Ping,
    Pong,
    decode,
)
from common.link.sockets import ServerLink, public_key_path, read_key
from edge_node.app.main import Edge
from tests.support.processes import eventually, free_port
from viewfuse.site.editing import create_site


def camera_site(folder, scenes, secrets=None):
    """A site on free ports, from each scene's section of the config."""
    site = Site(folder)
    ports = {f"{purpose}_port": free_port() for purpose in ("link", "metrics", "console")}
    create_site(site, {"servers": {"main": ports}, "scenes": scenes})
    for name, secret in (secrets or {}).items():
        site.write_secret(name, secret)
    return site


@contextmanager
def edge_thread(site, camera, **options):
    """Yields the thread. A failure of the edge is raised on the way out."""
    edge, stop, failures = Edge(site, CameraId.parse(camera), **options), threading.Event(), []

    def run():
        try:
            edge.run(stop)
        except Exception as failure:  # noqa: BLE001
            failures.append(failure)

    thread = threading.Thread(target=run, daemon=True)
    thread.stop = stop.set
    thread.start()
    try:
        yield thread
    finally:
        stop.set()
        thread.join(30)
        if failures:
            raise failures[0]


class Listener:
    """The server's end of the real link. It answers pings, and keeps all that it hears."""

    def __init__(self, site):
        self.site = site
        self.recipe = Recipe()
        self.ahead_s = 0.0
        self.answers = True
        self.pictures = True
        self.heard = defaultdict(list)
        self._routes = {}
        self._requests = queue.SimpleQueue()
        self._numbers = itertools.count()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        config = site.read_config()
        port = config.servers["main"].link_port
        self._link = ServerLink("127.0.0.1", port, read_key(site.server_key))
        self.admit(*map(str, config.cameras()))

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
        self._link.close()

    def admit(self, *cameras):
        paths = {camera: self.site.camera_key(CameraId.parse(camera)) for camera in cameras}
        self._link.admitted = {
            read_key(public_key_path(path)).decode(): camera for camera, path in paths.items()
        }

    def of_kind(self, camera, kind):
        return [message for message in self.heard[camera] if isinstance(message, kind)]

    def descriptors(self, camera):
        return [message.descriptor for message in self.of_kind(camera, DescriptorMessage)]

    def ping(self, camera):
        return (self.of_kind(camera, Ping) or [Ping(sent_s=0.0)])[-1]

    def wait_for(self, camera, condition):
        eventually(lambda: self.ping(camera).condition == condition, f"{camera} is {condition}")

    def wait_for_descriptors(self, camera, count=3):
        """The next ones to come."""
        before = len(self.descriptors(camera))
        eventually(lambda: len(self.descriptors(camera)) >= before + count, f"{camera} describes")
        return self.descriptors(camera)[before:]

    def ask(self, camera, kind, start_s=0.0, end_s=0.0):
        """Returns a function that gives the pieces which have come."""
        number = next(self._numbers)
        request = EvidenceRequest(request=number, kind=kind, start_s=start_s, end_s=end_s)
        self._requests.put((camera, request))
        return lambda: [p for p in self.of_kind(camera, EvidencePiece) if p.request == number]

    def fetch(self, camera, kind, start_s=0.0, end_s=0.0):
        pieces = self.ask(camera, kind, start_s, end_s)
        eventually(lambda: any(piece.last for piece in pieces()), f"the {kind} has come")
        return pieces()

    def _run(self):
        while not self._stop.is_set():
            for delivery in self._link.receive(0.05):
                if camera := self._link.admitted.get(delivery.key):
                    self._routes[camera] = delivery.route
                    self._handle_message(camera, decode(delivery.data))
            while not self._requests.empty():
                camera, request = self._requests.get()
                self._link.send(self._routes[camera], request)

    def _handle_message(self, camera, message):
        self.heard[camera].append(message)
        if isinstance(message, Ping) and self.answers:
            recipe = None if message.recipe == self.recipe.fingerprint else self.recipe
            now_s = time.time() + self.ahead_s
            pong = Pong(
                ping_sent_s=message.sent_s, server_s=now_s, recipe=recipe, pictures=self.pictures
            )
            self._link.send(self._routes[camera], pong)
