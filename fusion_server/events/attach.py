"""Attaching the store to a fusion server."""

import time

from fusion_server.events.handler import EventHandler
from fusion_server.events.queries import Store
from fusion_server.ingest.service import FusionService
from fusion_server.metrics.store import StoreCollector


def attach(service: FusionService) -> Store:
    works = EventHandler(service)
    store = Store(works)
    service.companions.append(works)
    service.on_event = works.on_event
    service.on_backlog = works.on_backlog
    service.on_evidence = lambda camera, piece: works.transfers.take(camera, piece, time.time())
    service.registry.register(StoreCollector(store, works))
    return store
