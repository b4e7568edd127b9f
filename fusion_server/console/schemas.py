"""Scenes and events as the API gives them. Times are seconds since 1970."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from urllib.parse import quote

from pydantic import BaseModel, ConfigDict

from common.settings import DetectorName, ScoreName
from fusion_server.domain.events import explanation, headline, headline_of
from fusion_server.domain.frames import Cause
from fusion_server.domain.status import (
    CameraState,
    LearningStatus,
    LossCause,
    SceneState,
    SceneStatus,
)
from fusion_server.store.records import (
    Evidence,
    Mark,
    Note,
    QuietReason,
    QuietState,
    Stamp,
    StoredEvent,
)

API = "/api/v1"


class Schema(BaseModel):
    """The base of the API's bodies. A field's docstring is its description in OpenAPI."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )


@dataclass(frozen=True, slots=True)
class EvidenceFile(Evidence):
    """One view's picture (JPEG) or clip (MP4) of an event. `url` is set once it is ready."""

    url: str | None = None


class Event(Schema):
    """An event, with what operators have added to it."""

    id: str
    scene: str
    headline: str
    explanation: str
    """Why it was raised, in plain words."""
    start_s: float
    raised_s: float
    end_s: float
    """While the event lasts, its latest abnormal instant."""
    closed: bool
    interrupted: bool
    """The server stopped during the event, so it may have lasted longer."""
    found_late: bool
    """It happened during a gap, and was found afterwards in what the edges had kept."""
    settled: bool
    """Its trace and evidence will change no more."""
    peak: float
    """The highest score; 1.0 is the threshold."""
    peak_s: float
    views: tuple[str, ...]
    """The views that drove it, strongest first."""
    causes: tuple[Cause, ...]
    """Regions are left, top, right and bottom, in fractions of the picture."""
    detectors: tuple[ScoreName, ...]
    model_versions: dict[DetectorName, int]
    quiet: QuietReason | None
    """Why nobody was alerted, if nobody was."""
    mark: Mark | None
    acknowledged: Stamp | None
    kept: Stamp | None
    notes: tuple[Note, ...]
    evidence: tuple[EvidenceFile, ...]
    cover: EvidenceFile | None
    """The picture that stands for the event in a list."""

    @classmethod
    def of(cls, event: StoredEvent, root: str) -> "Event":
        def located(file: Evidence) -> EvidenceFile:
            place = f"{root}{API}/events/{event.id}/views/{quote(file.view)}/{file.kind}"
            # The size is in the address because an open event's files are replaced.
            url = f"{place}?size={file.size}" if file.state == "ready" else None
            return EvidenceFile(**asdict(file), url=url)

        cover = event.cover
        made = {
            "headline": headline(event.causes),
            "explanation": explanation(event.causes),
            "evidence": tuple(map(located, event.evidence)),
            "cover": cover and located(cover),
        }
        copied = {name: getattr(event, name) for name in cls.model_fields if name not in made}
        return cls.model_validate(copied | made)


# Plain dataclasses: hundreds are made each second, and they need no checking.
@dataclass(slots=True)
class CameraGlance:
    """A camera's state.

    `learning`: no model knows its view yet. `pictures`: they may leave its edge.
    `coverage` is the share of the last minute that was scored, and `cause` why it is not all.
    """

    name: str
    state: CameraState
    learning: bool
    pictures: bool
    scored: bool
    coverage: float
    cause: LossCause | None
    display_name: str


@dataclass(slots=True)
class SceneGlance:
    """A scene's state. `score` is null while nothing is scored. `headline` is the last event's."""

    name: str
    state: SceneState
    score: float | None
    event_active: bool
    headline: str
    last_event_s: float | None
    learning: LearningStatus
    quiet: QuietState
    cameras: Sequence[CameraGlance]
    fault: str
    display_name: str


def glance(scene: SceneStatus, pictures: Mapping[str, bool], quiet: QuietState) -> SceneGlance:
    latest, score = next(iter(scene.recent_events), None), scene.score
    return SceneGlance(
        name=scene.name,
        state=scene.state,
        score=None if score is None else round(score, 3),
        event_active=scene.event_active,
        headline=headline_of(latest.reason) if latest else "",
        last_event_s=latest.raised_s if latest else None,
        learning=scene.learning,
        quiet=quiet,
        fault=scene.fault,
        display_name=scene.display_name,
        cameras=[
            CameraGlance(
                each.name,
                each.state,
                each.learning,
                pictures[each.name],
                each.scored,
                round(each.coverage, 2),
                each.cause,
                each.display_name,
            )
            for each in scene.cameras
            if each.name in pictures
        ],
    )
