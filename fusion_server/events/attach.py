"""Attaching the store to a fusion server."""

from fusion_server.events.commands import EventService
from fusion_server.events.handler import EventHandler
from fusion_server.ingest.service import FusionService
from fusion_server.metrics.collectors import StoreCollector


def attach(service: FusionService, event_handler: EventHandler) -> EventService:
    store = EventService(event_handler)
    service.registry.register(StoreCollector(store, event_handler))
    return store
