"""Attaching the store to a fusion server."""

import time

from fusion_server.service import FusionService
from fusion_server.store.facade import Store
from fusion_server.store.metrics import StoreCollector
from fusion_server.store.works import EventHandler


def attach(service: FusionService) -> Store:
    works = EventHandler(service)
    store = Store(works)
    service.companions.append(works)
    service.on_event = works.on_event
    service.on_backlog = works.on_backlog
    service.on_evidence = lambda camera, piece: works.transfers.take(camera, piece, time.time())
    service.registry.register(StoreCollector(store, works))
    return store
