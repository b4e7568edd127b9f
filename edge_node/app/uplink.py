"""An edge's end of the link: pings, descriptors out, recipes and requests in."""

import bisect
import contextlib
import itertools
import logging
import math
import socket
import threading
import time
from collections import deque
from collections.abc import Callable

import zmq

from common.config.folder import CameraId, Site
from common.config.site import endpoint
from common.errors import InputError
from common.features.descriptor import Descriptor
from common.features.recipe import Recipe
from common.link.messages import (
    BACKLOG_LEAD_IN_S,
    EVIDENCE_PIECE_BYTES,
    PING_INTERVAL_S,
    BacklogBatch,
    BacklogRequest,
    DescriptorMessage,
    EvidencePiece,
    EvidenceRequest,
    MalformedMessageError,
    Ping,
    Pong,
    decode,
    encode,
)
from common.link.sockets import EdgeLink, public_key_path, read_key
from common.runtime.process import beat
from edge_node.sources.live import ServerClock

log = logging.getLogger(__name__)

_SILENCE_S = 3.0
# A handshake and a first ping take about six round trips, so this admits 3 s for each.
_MOST_CONNECTIONS = 7
_RECEIPT_S = 10.0
_KEPT_S = 600.0
_KEPT_BYTES = 48_000_000
_BATCH_MESSAGES = 512
_WAITING_DESCRIPTORS = 256
_RECEIVED_AT_ONCE = 64
# Keeps pieces and their pings within the rate that the server allows a camera.
_PIECE_PAUSE_S = 0.025


class DescriptorBuffer:
    """The encoded descriptors that no server has settled yet, for ten minutes at most."""

    def __init__(self) -> None:
        self._kept: deque[tuple[float, bytes]] = deque()
        self._bytes = 0
        self._settled_s = -math.inf

    @property
    def span_s(self) -> tuple[float, float] | None:
        first = self._first_after(self._settled_s)
        return (self._kept[first][0], self._kept[-1][0]) if first < len(self._kept) else None

    def add(self, time_s: float, message: bytes) -> None:
        # After the clock was set back, the times before and after cannot be put in order.
        while self._kept and self._kept[-1][0] >= time_s:
            self._bytes -= len(self._kept.pop()[1])
        self._kept.append((time_s, message))
        self._bytes += len(message)
        self._forget(time_s - _KEPT_S - BACKLOG_LEAD_IN_S)

    def settle(self, settled_s: float) -> None:
        self._settled_s = settled_s
        self._forget(settled_s - BACKLOG_LEAD_IN_S)

    def batch(self, request: BacklogRequest) -> BacklogBatch:
        """No larger than a piece of evidence, so that live descriptors pass in between."""
        messages: list[bytes] = []
        size, until_s = 0, request.until_s
        for time_s, message in itertools.islice(
            self._kept, self._first_after(request.after_s), None
        ):
            if time_s > request.until_s:
                break
            messages.append(message)
            size += len(message)
            if size >= EVIDENCE_PIECE_BYTES or len(messages) == _BATCH_MESSAGES:
                until_s = time_s
                break
        return BacklogBatch(after_s=request.after_s, until_s=until_s, messages=tuple(messages))

    def _first_after(self, time_s: float) -> int:
        return bisect.bisect_right(self._kept, time_s, key=lambda kept: kept[0])

    def _forget(self, before_s: float) -> None:
        while self._kept and (self._kept[0][0] < before_s or self._bytes > _KEPT_BYTES):
            self._bytes -= len(self._kept.popleft()[1])


class Uplink:
    """An edge's link to its server.

    `run` keeps the link in one thread. The other methods are for any thread.
    """

    def __init__(
        self, site: Site, camera: CameraId, server: tuple[str, int], clock: ServerClock
    ) -> None:
        self.server = server
        self._recipe: tuple[Recipe | None, bytes] = None, b""
        """With the fingerprint that the server gave it."""
        self.pictures = False
        """Whether the server's config lets pictures leave this edge."""
        self.optional: tuple[str, ...] = ()
        """The extractors that the server lets an overloaded edge pause."""
        self.unsent = 0
        self._site = site
        self._camera = camera
        self._clock = clock
        self._keys = self._read_keys()
        self._descriptors: deque[DescriptorMessage] = deque(maxlen=_WAITING_DESCRIPTORS)
        self._buffer = DescriptorBuffer()
        self._links: list[EdgeLink] = []
        """The one that answered last, and then those opened since it fell silent."""
        self._pieces: deque[EvidencePiece] = deque()
        self._one_piece = threading.Lock()
        self._piece_arrived = threading.Event()
        self._receipt_s = math.inf
        self._ping_due_s = 0.0
        self._last_logged = ""
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._wake_writer.setblocking(False)

    @property
    def recipe(self) -> Recipe | None:
        return self._recipe[0]

    def send(self, descriptor: Descriptor, recipe: Recipe) -> None:
        """A descriptor of a recipe that the server has replaced meanwhile is dropped."""
        current, fingerprint = self._recipe
        if recipe is current:
            self.unsent += len(self._descriptors) == _WAITING_DESCRIPTORS
            self._descriptors.append(DescriptorMessage(fingerprint, descriptor))
            self.wake()

    def send_piece(self, piece: EvidencePiece) -> bool:
        """Wait until the server has the piece. False if it does not arrive.

        A ping follows each piece and its answer is the receipt. So however slow the line, only one
        piece at a time lies ahead of the descriptors.
        """
        with self._one_piece:
            self._piece_arrived.clear()
            self._pieces.append(piece)
            self.wake()
            arrived = self._piece_arrived.wait(_RECEIPT_S)
            self._pieces.clear()
            self._receipt_s = math.inf
        time.sleep(_PIECE_PAUSE_S)
        return arrived

    def wake(self) -> None:
        with contextlib.suppress(OSError):
            self._wake_writer.send(b"\0")

    def run(
        self,
        stop: threading.Event,
        status: Callable[[], Ping],
        answer: Callable[[EvidenceRequest], None],
    ) -> None:
        server = None
        # Counted in pings, so that a pause of this very process is not taken for silence.
        unanswered = 0
        try:
            while not stop.is_set():
                beat()
                now_s = self._clock.monotonic()
                if server != self.server:
                    server, unanswered = self.server, 0
                    self._keep_only([EdgeLink(*server, *self._keys)])
                if now_s >= self._ping_due_s:
                    if unanswered * PING_INTERVAL_S >= _SILENCE_S:
                        unanswered = 0
                        self._connect_again(server)
                    unanswered += 1
                    self._ping_due_s = now_s + PING_INTERVAL_S
                    ping = self._ping(status)
                    for link in self._links:
                        link.send(ping)
                self._send_waiting(status)
                if link_that_answered := self._receive(self._ping_due_s - now_s, answer):
                    unanswered = 0
                    self._keep_only([link_that_answered])
                    self._log_once(logging.INFO, f"linked to the server at {endpoint(*server)}")
        finally:
            self._keep_only([])
            self._wake_reader.close()
            self._wake_writer.close()

    def _connect_again(self, server: tuple[str, int]) -> None:
        """Open one more connection.

        A slow link and a dead one look alike, so the silent ones stay open until any answers.
        """
        refusal = next(filter(None, (link.refusal() for link in self._links)), None)
        try:
            self._keys = self._read_keys()
        except InputError as error:
            refusal = str(error)
        cause = (refusal or "it does not answer").rstrip(".")
        self._log_once(
            logging.ERROR if refusal else logging.WARNING,
            f"no link to the server at {endpoint(*server)}: {cause}. Retrying.",
        )
        silent = [link for link in self._links if not link.is_down() and not link.refusal()]
        self._keep_only([*silent[1 - _MOST_CONNECTIONS :], EdgeLink(*server, *self._keys)])

    def _keep_only(self, links: list[EdgeLink]) -> None:
        for link in self._links:
            if link not in links:
                link.close()
        self._links = links

    def _ping(self, status: Callable[[], Ping]) -> Ping:
        own = {"recipe": self._recipe[1], "unsent": self.unsent, "kept_s": self._buffer.span_s}
        return status().model_copy(update=own)

    def _send_waiting(self, status: Callable[[], Ping]) -> None:
        link = self._links[0]
        while self._descriptors:
            waiting = self._descriptors.popleft()
            message = encode(waiting)
            self._buffer.add(waiting.descriptor.time_s, message)
            self.unsent += not link.send(message)
        with contextlib.suppress(IndexError):
            if link.send(self._pieces.popleft()):
                link.send(ping := self._ping(status))
                self._receipt_s = ping.sent_s

    def _receive(
        self, timeout_s: float, answer: Callable[[EvidenceRequest], None]
    ) -> EdgeLink | None:
        """Wait for a message or for work. Returns the link on which a ping was answered."""
        poller = zmq.Poller()
        for source in (self._wake_reader.fileno(), *(link.socket for link in self._links)):
            poller.register(source, zmq.POLLIN)
        ready = dict(poller.poll(math.ceil(max(timeout_s, 0.0) * 1000)))
        if self._wake_reader.fileno() in ready:
            self._wake_reader.recv(4096)
        answered = None
        for link in self._links:
            for _ in range(_RECEIVED_AT_ONCE if link.socket in ready else 0):
                if (data := link.receive()) is None:
                    break
                if self._handle_message(link, data, answer):
                    answered = link
        return answered

    def _handle_message(
        self, link: EdgeLink, data: bytes, answer: Callable[[EvidenceRequest], None]
    ) -> bool:
        """True if the message answers a ping."""
        received_s = self._clock.monotonic()
        try:
            message = decode(data)
        except MalformedMessageError as error:
            self._log_once(logging.ERROR, f"a message from the server was dropped: {error}")
            return False
        if isinstance(message, EvidenceRequest):
            answer(message)
        elif isinstance(message, BacklogRequest):
            link.send(self._buffer.batch(message))
        if not isinstance(message, Pong):
            return False
        # Receipts are many and slow, and would crowd the good samples out of the clock's window.
        if message.ping_sent_s != self._receipt_s:
            self._clock.add(message.ping_sent_s, message.server_s, received_s)
        if message.ping_sent_s >= self._receipt_s:
            self._receipt_s = math.inf
            self._piece_arrived.set()
        self.pictures, self.optional = message.pictures, message.optional
        if message.settled_s is not None:
            self._buffer.settle(message.settled_s)
        if recipe := message.recipe or self.recipe:
            recipe = recipe.model_copy(update={"keeps_shape": message.keeps_shape})
            same = self.recipe if recipe == self.recipe else recipe
            named = message.fingerprint or recipe.fingerprint
            self._recipe = same, named if message.recipe else self._recipe[1]
        return True

    def _read_keys(self) -> tuple[bytes, bytes]:
        server_key = read_key(public_key_path(self._site.server_key))
        return server_key, read_key(self._site.camera_key(self._camera))

    def _log_once(self, level: int, text: str) -> None:
        if text != self._last_logged:
            self._last_logged = text
            log.log(level, "%s", text)
