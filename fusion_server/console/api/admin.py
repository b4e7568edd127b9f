"""What administrators check on: notification targets and the audit trail."""

from typing import Annotated

from fastapi import APIRouter, Query

from fusion_server.console.context import Admin, Console
from fusion_server.console.schemas import Schema
from fusion_server.store.queries import MAX_PAGE
from fusion_server.store.records import AuditEntry, TargetState

router = APIRouter(tags=["Notifications and audit"])


class TargetTest(Schema):
    """The outcome of a test notice."""

    delivered: bool
    error: str
    """Why it was not delivered."""


@router.get("/targets")
def list_targets(console: Console, _: Admin) -> list[TargetState]:
    """The webhooks and MQTT brokers in the config, and how delivery to each goes."""
    return console.events.targets()


@router.post("/targets/{target}/test")
def test_target(target: str, console: Console, admin: Admin) -> TargetTest:
    """Send a test notice now, and wait for the outcome."""
    error = console.events.test_target(target, admin.name)
    return TargetTest(delivered=not error, error=error)


@router.get("/audit")
def list_audit_entries(
    console: Console,
    _: Admin,
    scene: str | None = None,
    event: str | None = None,
    before: Annotated[int | None, Query(description="An entry's number, for older ones")] = None,
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 100,
) -> list[AuditEntry]:
    """Who did what, the newest first."""
    return console.store.audit_trail(scene=scene, event=event, before=before, limit=limit)
