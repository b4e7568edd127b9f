"""One scene: its state, scores and pictures, its masks, snooze and schedule, and its models."""

import asyncio
import time
from dataclasses import asdict, dataclass, fields
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from common.config.folder import CameraId
from common.config.schedule import Period, ScheduleConfig
from common.settings import DetectorName, Masks, ScoreName
from fusion_server.console import config_edits
from fusion_server.console.context import Admin, Anyone, Console, ConsoleContext
from fusion_server.console.schemas import CameraGlance, SceneGlance, Schema
from fusion_server.control.requests import EditableSettings
from fusion_server.domain.reports import ORIGINS, ModelVersion, Preview, TrainingState
from fusion_server.domain.status import ADVICE, CameraStatus
from fusion_server.store.flags import MAX_SNOOZE_S
from fusion_server.store.records import EventFilter, NotFoundError, QuietState, Trace

router = APIRouter(prefix="/scenes/{scene}", tags=["Scenes"])


@dataclass(slots=True)
class Camera(CameraGlance):
    """A camera in full. `advice` says what is wrong. Counts start with the server or edge."""

    advice: str
    score: float | None
    rate_hz: float
    playing: str
    dropped: int
    damaged_frames: int
    skipped_frames: int
    masks: Masks
    privacy_masks: Masks
    limit: str
    """What its settings keep a detector from finding, in sentences."""
    missing_detectors: dict[DetectorName, str]


@dataclass(frozen=True, slots=True)
class Schedule:
    """The weekly periods in which a scene is armed."""

    time_zone: str
    armed: tuple[str, ...]
    periods: tuple[Period, ...]


@dataclass(slots=True)
class Scene(SceneGlance):
    """A scene in full. One without a schedule is always armed."""

    cameras: list[Camera]
    scores: dict[ScoreName, float]
    model_versions: dict[DetectorName, int]
    schedule: Schedule | None


@dataclass(frozen=True, slots=True)
class Scores(Trace):
    """Scores: the peak of each half second, or of longer spans. Null is a gap."""

    since_s: float
    until_s: float


class NewMasks(Schema):
    """A camera's new masks."""

    masks: Masks
    """Polygons, each a list of `[x, y]` in fractions of the picture from its top left."""


class NewSnooze(Schema):
    """The length of a snooze."""

    seconds: float = Field(gt=0, le=MAX_SNOOZE_S)


@router.get("")
async def get_scene(scene: str, console: Console, request: Request) -> Scene:
    """A scene's state, its cameras' health and masks, and its schedule."""
    settings = await asyncio.to_thread(console.events.settings, scene)
    cached = await console.status.get(request.state.root)
    if scene not in cached.scenes:
        raise NotFoundError("This scene is only just being set up. Try again.")
    glance, status = cached.scenes[scene]
    health = {camera.name: camera for camera in status.cameras}
    return Scene(
        **{f.name: getattr(glance, f.name) for f in fields(glance) if f.name != "cameras"},
        cameras=[
            _camera(camera, health[camera.name], settings)
            for camera in glance.cameras
            if camera.name in settings.masks
        ],
        scores=dict(status.scores),
        model_versions=dict(status.model_versions),
        schedule=_schedule(*settings.schedule) if settings.schedule else None,
    )


@router.get("/scores")
def get_scores(
    scene: str,
    console: Console,
    since_s: Annotated[float, Query(allow_inf_nan=False)] = 0,
    max_points: Annotated[int, Query(ge=2, le=4000)] = 600,
) -> Scores:
    """The scene's score and each view's, for up to the last half hour. 1.0 is the threshold."""
    trace = console.events.score_history(scene, since_s, max_points)
    return Scores(trace.times_s, trace.scores, trace.view_scores, since_s, time.time())


@router.get(
    "/cameras/{camera}/picture",
    response_class=Response,
    responses={200: {"content": {"image/jpeg": {}}}},
)
def get_live_picture(
    scene: str, camera: str, console: Console, caller: Anyone, flow: bool = True
) -> Response:
    """What a camera sees now, by default with flow arrows. 409 says why there is no picture.

    Viewing is audited.
    """
    picture = console.events.live_picture(scene, camera, flow)
    console.audit_viewing(caller.name, "viewed live pictures", scene, camera)
    return Response(picture.jpeg, media_type="image/jpeg")


@router.put("/cameras/{camera}/masks", status_code=204)
def set_masks(scene: str, camera: str, new: NewMasks, console: Console, admin: Admin) -> None:
    """Replace the parts of the picture that are ignored. It acts at once, and the model stays."""
    config_edits.set_masks(console.site, camera_id(console, scene, camera), new.masks)
    apply_edit(console, admin.name, "changed masks", scene, f"{camera} now has {len(new.masks)}")


@router.post("/cameras/{camera}/aim", status_code=204)
def confirm_aim(scene: str, camera: str, console: Console, admin: Admin) -> None:
    """Say that a camera was turned or replaced on purpose. Its view then relearns."""
    config_edits.confirm_aim(console.site, camera_id(console, scene, camera))
    apply_edit(console, admin.name, "confirmed a new aim", scene, camera)


@router.put("/snooze")
def snooze(scene: str, new: NewSnooze, console: Console, caller: Anyone) -> QuietState:
    """For up to a day, store the scene's events without alerting anybody. Health alerts go on."""
    state = console.events.snooze(scene, new.seconds, caller.name)
    console.status.invalidate()
    return state


@router.delete("/snooze")
def end_snooze(scene: str, console: Console, caller: Anyone) -> QuietState:
    state = console.events.end_snooze(scene, caller.name)
    console.status.invalidate()
    return state


@router.put("/schedule", status_code=204)
def set_schedule(scene: str, schedule: ScheduleConfig, console: Console, admin: Admin) -> None:
    """Arm the scene only in these periods of the week. At other times events are only stored."""
    console.events.settings(scene)
    config_edits.set_schedule(console.site, scene, schedule)
    detail = f"{'; '.join(schedule.armed)} ({schedule.time_zone})"
    apply_edit(console, admin.name, "changed the schedule", scene, detail)


@router.delete("/schedule", status_code=204)
def remove_schedule(scene: str, console: Console, admin: Admin) -> None:
    """The scene is then always armed."""
    console.events.settings(scene)
    config_edits.set_schedule(console.site, scene, None)
    apply_edit(console, admin.name, "removed the schedule", scene, "")


def apply_edit(console: ConsoleContext, who: str, action: str, scene: str, detail: str) -> None:
    # The file has changed already, so the action is audited even if the reload then fails.
    console.audit(who, action, scene=scene, detail=detail)
    console.server.reload_config()
    console.status.invalidate()


def camera_id(console: ConsoleContext, scene: str, camera: str) -> CameraId:
    if camera not in console.events.settings(scene).masks:
        raise NotFoundError("The scene has no such camera.")
    return CameraId(scene, camera)


def _schedule(time_zone: str, armed: tuple[str, ...]) -> Schedule:
    return Schedule(time_zone, armed, tuple(map(Period.parse, armed)))


def _camera(glance: CameraGlance, camera: CameraStatus, settings: EditableSettings) -> Camera:
    return Camera(
        **asdict(glance),
        advice=ADVICE[camera.cause if camera.up and camera.cause else camera.state],
        score=camera.score,
        rate_hz=camera.rate_hz,
        playing=camera.playing,
        dropped=sum(camera.dropped.values()),
        damaged_frames=camera.damaged_frames,
        skipped_frames=camera.skipped_frames,
        limit=camera.limit,
        missing_detectors=dict(camera.missing_detectors),
        masks=settings.masks[glance.name],
        privacy_masks=settings.privacy_masks[glance.name],
    )


models_router = APIRouter(prefix="/scenes/{scene}", tags=["Models"])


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


@models_router.get("/models")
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


@models_router.post("/training", status_code=202)
def retrain(scene: str, console: Console, admin: Admin) -> TrainingState:
    """Have a candidate trained on the record and the marks. It does not go live by itself."""
    console.models.retrain(scene, admin.name)
    console.audit(admin.name, "asked for retraining", scene=scene)
    return console.models.training(scene)


@models_router.get("/models/{version}/preview")
def preview_model(scene: str, version: int, console: Console) -> Preview:
    """What this version and the live one do with each marked event. It may take seconds."""
    return console.models.preview(scene, version)


@models_router.post("/models/{version}/activation", status_code=204)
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
