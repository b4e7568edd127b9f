"""Asking a running fusion server for its status."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

import httpx
from pydantic import TypeAdapter, ValidationError

from common.config.site import SceneConfig, ServerConfig, endpoint
from common.text import counted
from fusion_server.domain.status import ADVICE, CameraStatus, DropReason, SceneStatus, ServerStatus

_STATUS = TypeAdapter(ServerStatus)
_DROPPED: Mapping[DropReason, str] = {
    "malformed": "unreadable",
    "oversized": "too large",
    "flood": "sent too fast",
    "future": "dated in the future",
    "stale": "too old on arrival",
    "late": "behind the other cameras",
    "recipe": "made with outdated settings",
}


def status_url(server: ServerConfig, *, local: bool = False) -> str:
    """`local` says that the server runs on this host, whatever address its edges use."""
    host = server.metrics_bind
    if host in ("0.0.0.0", "::"):
        host = "localhost" if local else server.address
    return f"http://{endpoint(host, server.metrics_port)}/status"


def fetch_status(server: ServerConfig, *, local: bool = False) -> ServerStatus | None:
    """None if no fusion server answers."""
    try:
        # Plain HTTP, so there are no certificates to load; and no proxy lies in between.
        answer = httpx.get(status_url(server, local=local), verify=False, trust_env=False)
        return _STATUS.validate_json(answer.content)
    except (httpx.HTTPError, ValidationError):
        return None


def describe_server(status: ServerStatus) -> str:
    lines = [
        line
        for scene in status.scenes
        for line in _scene_lines(scene, status.quiet.get(scene.name, ""))
    ]
    lines += [f"fault: {fault}" for fault in status.faults.values() if fault]
    if status.config_error:
        lines.append(f"warning: {status.config_error}")
    return "\n".join(lines) or "No scenes. Add one with `viewfuse camera add`."


def describe_silent_server(scenes: Mapping[str, SceneConfig]) -> str:
    return "\n".join(
        f"{_label(name, scene.display_name)}: NOT WATCHED, its server does not answer "
        f"(cameras {', '.join(scene.cameras)})"
        for name, scene in scenes.items()
    )


def _label(name: str, display_name: str) -> str:
    """The name stays, since commands take it."""
    return f"{name} ({display_name})" if display_name else name


def _scene_lines(scene: SceneStatus, quiet: str) -> Iterator[str]:
    facts = [scene.state.upper() if scene.state == "blind" else scene.state]
    if quiet:
        facts.append("NOT ARMED" if quiet == "disarmed" else quiet.upper())
    if scene.event_active:
        facts.append("EVENT NOW")
    if scene.score is not None:
        facts.append(f"score {scene.score:.2f}")
    facts += [f"{detector} model {number}" for detector, number in scene.model_versions.items()]
    if scene.recent_events:
        raised = datetime.fromtimestamp(scene.recent_events[0].raised_s, UTC).astimezone()
        facts.append(f"last event {raised:%Y-%m-%d %H:%M:%S}")
    yield f"{_label(scene.name, scene.display_name)}: {', '.join(facts)}"
    if scene.fault:
        yield f"  fault: {scene.fault}"
    learning = scene.learning
    if learning.waiting_for:
        stage = " is overdue" if learning.overdue else f", {learning.progress:.0%}"
        yield f"  learning{stage}: {learning.waiting_for}"
    if learning.budget_overspent:
        yield "  warning: more events than its false-alarm budget. Mark them in the console."
    labels = [_label(camera.name, camera.display_name) for camera in scene.cameras]
    width = max(map(len, labels))
    for label, camera in zip(labels, scene.cameras, strict=True):
        yield f"  {label:{width}}  {_camera_facts(camera)}"
        if camera.limit:
            yield f"  {'':{width}}  {camera.limit}"
        for detector, why in camera.missing_detectors.items():
            yield f"  {'':{width}}  Not scored by the {detector} detector. {why}"


def _camera_facts(camera: CameraStatus) -> str:
    if not camera.up:
        return f"DOWN  {camera.state.replace('_', ' ')}. {ADVICE[camera.state]}"
    facts = [f"{camera.rate_hz:.1f} fps"]
    if camera.cause == "learning":
        facts.append("learning")
    else:
        facts.append(f"coverage {camera.coverage:.0%}")
    if camera.score is not None:
        facts.append(f"score {camera.score:.2f}")
    dropped = camera.dropped.items()
    facts += [
        f"{counted(n, 'frame')} dropped ({_DROPPED.get(why, why)})" for why, n in dropped if n
    ]
    if camera.playing:
        facts.append(f"playing {''.join(filter(str.isprintable, camera.playing))}")
    line = f"up    {', '.join(facts)}"
    if camera.cause is None or camera.cause == "learning":
        return line
    loss = "Frames were lost" if camera.scored else "NOT SCORED"
    return f"{line}. {loss}: {camera.cause.replace('_', ' ')}. {ADVICE[camera.cause]}"
