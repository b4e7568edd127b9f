"""Attaching the store to a fusion server."""

import time

from fusion_server.events.commands import EventService
from fusion_server.events.handler import EventHandler
from fusion_server.ingest.service import FusionService
from fusion_server.metrics.collectors import StoreCollector


def attach(service: FusionService) -> EventService:
    event_handler = EventHandler(service)
    store = EventService(event_handler)
    service.observers.append(event_handler)
    service.on_event = event_handler.on_event
    service.on_backlog = event_handler.on_backlog
    service.on_evidence = lambda camera, piece: event_handler.transfers.take(
        camera, piece, time.time()
    )
    service.registry.register(StoreCollector(store, event_handler))
    return store
