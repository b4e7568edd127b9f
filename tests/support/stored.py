"""Events put straight into a server's database, and a store that runs inside the test."""

import threading
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from common.link.messages import EVIDENCE_PIECE_BYTES, EvidencePiece
from common.link.sockets import ServerLink, read_key
from fusion_server.domain.events import Event
from fusion_server.domain.frames import Cause
from fusion_server.events.commands import EventService
from fusion_server.events.handler import EventHandler
from fusion_server.ingest.loop import IngestLoop
from fusion_server.ingest.service import FusionService, ServerConfigReader
from fusion_server.metrics.endpoints import StoreCollector
from fusion_server.store import event_table
from fusion_server.store.database import Database
from fusion_server.store.evidence_files import EvidenceFiles
from fusion_server.store.records import StoredEvent
from fusion_server.store.traces import Points

JPEG = b"\xff\xd8\xff\xe0"
MP4 = b"\0\0\0\x18ftypisom"


def made_up_event(scene, raised_s, **changes):
    """A settled event of three seconds, seen by view `north`, with no evidence."""
    event = StoredEvent(
        id=event_table.new_id(raised_s),
        scene=scene,
        start_s=raised_s - 0.2,
        raised_s=raised_s,
        end_s=raised_s + 2.8,
        peak=1.7,
        peak_s=raised_s + 1,
        causes=(Cause("north", "speed", (0.25, 0.25, 0.75, 0.75)),),
        detectors=("crowd",),
        model_versions={"crowd": 1},
        closed=True,
        settled=True,
    )
    return replace(event, **changes)


def store_events(server_state, events):
    """Each gets a trace, and a file of zeros for each piece of evidence that is ready."""
    server_state.mkdir(parents=True, exist_ok=True)
    files = EvidenceFiles(server_state)
    offsets_s = np.arange(-5, 8, 0.1)
    bump = np.exp(-((offsets_s - 1) ** 2) / 4)
    with closing(Database(server_state)) as database, database.writing() as connection:
        for event in events:
            event_table.save(connection, event)
            scores = 0.4 + (event.peak - 0.4) * bump
            rows = np.column_stack(
                [event.raised_s + offsets_s, scores, *[scores] * len(event.views)]
            )
            Points(event.views, rows).write(connection, event.id)
            if event.mark:
                event_table.set_mark(connection, event.id, event.mark)
            if event.kept:
                event_table.set_kept(connection, event.id, event.kept)
            if event.acknowledged:
                event_table.acknowledge(connection, [event.id], event.acknowledged)
            for evidence in event.evidence:
                if evidence.state == "ready":
                    files.path(event.id, evidence).parent.mkdir(parents=True, exist_ok=True)
                    files.path(event.id, evidence).write_bytes(bytes(evidence.size))


@contextmanager
def running_store(site):
    """A fusion service on a thread, with a store and nothing else. Gives both."""
    reader = ServerConfigReader(site, None)
    port = reader.config_snapshot.config.servers[reader.server].link_port
    with ExitStack() as stack:
        link = stack.enter_context(
            closing(ServerLink("127.0.0.1", port, read_key(site.server_key)))
        )
        service = FusionService(site, reader.server, reader.config_snapshot, link)
        handler = EventHandler(service)
        loop = stack.enter_context(closing(IngestLoop(service, link, handler)))
        store, stop = EventService(handler), threading.Event()
        service.registry.register(StoreCollector(store.scrape))
        thread = threading.Thread(target=loop.run, args=(stop,), daemon=True)
        thread.start()
        try:
            yield service, store
            assert thread.is_alive(), "the scoring thread died"
        finally:
            stop.set()
            thread.join()


def pieces(request, data):
    """An edge's answer to a request for evidence."""
    starts = range(0, len(data), EVIDENCE_PIECE_BYTES)
    return [
        EvidencePiece(
            request=request.request,
            index=index,
            last=start == starts[-1],
            data=data[start : start + EVIDENCE_PIECE_BYTES],
            start_s=request.start_s,
        )
        for index, start in enumerate(starts)
    ]


def made_up_evidence(request):
    """An answer that starts as the real thing does, and then says what was asked for."""
    span = f" {request.start_s:.2f} {request.end_s:.2f} ".encode()
    return pieces(request, MP4 + span + bytes(150_000) if request.kind == "clip" else JPEG + span)


def raise_event(service, scene, *, ago_s=3.5, closed=True):
    """Hand the store an event of one second, as scoring would. Returns it, still open."""
    start_s = time.time() - ago_s
    causes = (Cause("north", "speed", (0.25, 0.25, 0.75, 0.75)),)
    event = Event(start_s, start_s + 0.2, start_s + 1, 1.7, start_s + 0.5, causes, ("crowd",))
    for stage in [event, replace(event, closed=True)][: 1 + closed]:
        service.call(partial(service.observers[0].on_event, service.scenes[scene], stage))
    return event
