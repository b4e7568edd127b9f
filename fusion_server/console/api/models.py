"""A scene's models: their versions, retraining, and making one live."""

from dataclasses import dataclass, fields
from typing import Any

from fastapi import APIRouter

from fusion_server.console.context import Admin, Console
from fusion_server.console.schemas import Schema
from fusion_server.domain.reports import ORIGINS, ModelVersion, TrainingState, Verdict
from fusion_server.store.records import EventFilter

router = APIRouter(prefix="/scenes/{scene}", tags=["Models"])


@dataclass(frozen=True, slots=True)
class Version(ModelVersion):
    """A model version. A candidate has never been live. `obstacle` says why it cannot go live."""

    description: str


class Models(Schema):
    """A scene's model versions and its training."""

    training: TrainingState
    versions: list[Version]
    """The newest first."""
    marked_false: int
    marked_real: int


class Replay(Schema):
    """One marked event, replayed to two models."""

    event_id: str
    start_s: float
    mark: str
    live: Verdict | None
    """Null if there is no live model, or the event's footage cannot be replayed to it."""
    candidate: Verdict | None
    lost: bool
    """A real event that the live model raises, and this version does not."""


class Preview(Schema):
    """A comparison of a model version with the live one."""

    version: int
    live_version: int | None
    rows: list[Replay]
    """The marked events, the newest first."""


@router.get("/models")
def list_models(scene: str, console: Console) -> Models:
    """The scene's model versions, and the state of its training."""
    console.events.settings(scene)
    # In this order, a training that reads as finished has its candidate in the list.
    training, versions = console.models.training(scene), console.models.versions(scene)
    return Models(
        training=training,
        versions=[_described(version) for version in versions],
        marked_false=console.store.count(EventFilter(scene, verdict="false")),
        marked_real=console.store.count(EventFilter(scene, verdict="real")),
    )


@router.post("/training", status_code=202)
def retrain(scene: str, console: Console, admin: Admin) -> TrainingState:
    """Have a candidate trained on the record and the marks. It does not go live by itself."""
    console.models.retrain(scene, admin.name)
    console.audit(admin.name, "asked for retraining", scene=scene)
    return console.models.training(scene)


@router.get("/models/{version}/preview")
def preview_model(scene: str, version: int, console: Console) -> Preview:
    """What this version and the live one do with each marked event. It may take seconds."""
    return Preview.model_validate(console.models.preview(scene, version), from_attributes=True)


@router.post("/models/{version}/activation", status_code=204)
def make_model_live(scene: str, version: int, console: Console, admin: Admin) -> None:
    """Put a candidate into service, or roll back to a retired version."""
    retired = {each.version for each in console.models.versions(scene) if each.state == "retired"}
    console.models.make_live(scene, version, admin.name)
    action = "rolled back" if version in retired else "made a model live"
    console.audit(admin.name, action, scene=scene, detail=f"version {version}")
    console.status.invalidate()


def _described(version: ModelVersion) -> Version:
    values: dict[str, Any] = {field.name: getattr(version, field.name) for field in fields(version)}
    return Version(**values, description=ORIGINS[version.origin])
