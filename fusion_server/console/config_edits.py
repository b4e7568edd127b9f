"""The changes that the console makes to `viewfuse.yml`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ruamel.yaml.comments import CommentedMap

from common.config.file import camera_entry, editing, entry, on_one_line, validate
from common.config.folder import CameraId, Site
from common.config.hours import ClosedHours, Sensitivity
from common.config.schedule import ScheduleConfig
from common.config.site import SceneStorageConfig, SiteConfig
from common.errors import InputError, ViewfuseError
from common.settings import Masks


def set_masks(site: Site, camera: CameraId, masks: Masks) -> None:
    with _section(site, *camera) as settings:
        _put(settings, "masks", [on_one_line(mask) for mask in masks])


def set_privacy_masks(site: Site, camera: CameraId, masks: Masks) -> None:
    with _section(site, *camera) as settings:
        _put(settings, "privacy_masks", [on_one_line(mask) for mask in masks])


def set_storage(site: Site, scene: str, storage: SceneStorageConfig) -> None:
    with _section(site, scene) as settings:
        _put(settings, "storage", storage.model_dump(exclude_none=True))


def confirm_aim(site: Site, camera: CameraId) -> None:
    with _section(site, *camera) as settings:
        settings["aim"] = int(settings.get("aim") or 0) + 1


def set_display_name(site: Site, scene: str, camera: str | None, name: str) -> None:
    with _section(site, scene, camera) as settings:
        _put(settings, "display_name", " ".join(name.split()))


def set_schedule(site: Site, scene: str, schedule: ScheduleConfig | None) -> None:
    with _section(site, scene) as settings:
        _put(settings, "schedule", schedule and schedule.model_dump(mode="json"))
        if schedule and settings.get("time_zone"):
            settings["time_zone"] = schedule.time_zone


def set_time_zone(site: Site, scene: str, time_zone: str) -> None:
    with _section(site, scene) as settings:
        settings["time_zone"] = time_zone
        if (schedule := settings.get("schedule")) and schedule.get("time_zone"):
            settings["schedule"] = {**schedule, "time_zone": time_zone}


def set_closed_hours(site: Site, scene: str, closed: Sequence[ClosedHours]) -> None:
    entries: list[dict[str, object]] = []
    for each in closed:
        zones = {view: [*map(on_one_line, polygons)] for view, polygons in each.zones.items()}
        entries.append({"periods": list(each.periods), **({"zones": zones} if zones else {})})
    with _section(site, scene) as settings:
        _put(settings, "closed", entries)


def set_sensitivity(site: Site, scene: str, sensitivity: Sensitivity) -> None:
    value = sensitivity.model_dump(mode="json") if sensitivity.during else sensitivity.level
    with _section(site, scene) as settings:
        _put(settings, "sensitivity", value)


@contextmanager
def _section(site: Site, scene: str, camera: str | None = None) -> Iterator[dict[Any, Any]]:
    """A scene's or a camera's settings, to change in place. Nothing else may change with them."""
    path = site.config_path
    try:
        with editing(path) as document:
            before = validate(document, path)
            section = (
                camera_entry(document, CameraId(scene, camera))
                if camera
                else entry(document, "scenes", scene)
            )
            yield section
            inherited = before.defaults.camera if camera else before.defaults.scene
            # Without the key, the value of a YAML anchor or a default would come through again.
            if not (isinstance(section, CommentedMap) and section.merge):
                for key in [k for k in section if section[k] is None and k not in inherited]:
                    section.pop(key, None)
            after = validate(document, path)
            if _all_but(before, scene, camera) != _all_but(after, scene, camera):
                raise InputError(
                    f"In {path.name}, these settings are shared through a YAML anchor, so this "
                    "would change others too. Write them out separately, or change them there."
                )
    except OSError as error:
        raise ViewfuseError(
            f"The server cannot write {path.name}: {error.strerror}. Make this change in the "
            "site's own copy of the file, and deploy that."
        ) from None


def _all_but(config: SiteConfig, scene: str, camera: str | None) -> list[object]:
    scenes = [each for name, each in config.scenes.items() if name != scene]
    cameras = [each for name, each in config.scene(scene).cameras.items() if name != camera]
    return [*scenes, *cameras]


def _put(section: dict[Any, Any], key: str, value: object) -> None:
    section[key] = value or None
