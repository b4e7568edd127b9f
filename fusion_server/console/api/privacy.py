"""What an administrator does for privacy: masks, a scene's retention, and deleting an event."""

from contextlib import suppress

from fastapi import APIRouter

from common.config.site import SceneStorageConfig
from common.settings import PrivacyMasks
from fusion_server.console import config_edits
from fusion_server.console.api.scenes import apply_edit, camera_id
from fusion_server.console.context import Admin, Console
from fusion_server.console.schemas import Schema
from fusion_server.store.records import NotFoundError

router = APIRouter(tags=["Privacy"])


class NewPrivacyMasks(Schema):
    """A camera's new privacy masks."""

    masks: PrivacyMasks
    """Polygons, each a list of `[x, y]` in fractions of the picture from its top left."""


class SceneRetention(Schema):
    """A scene's own ages, where it has any, and those of the site."""

    own: SceneStorageConfig
    site: SceneStorageConfig


@router.put("/scenes/{scene}/cameras/{camera}/privacy-masks", status_code=204)
def set_privacy_masks(
    scene: str, camera: str, new: NewPrivacyMasks, console: Console, admin: Admin
) -> None:
    """Replace the parts that the edge blanks. Stored pictures and clips stay as they are."""
    config_edits.set_privacy_masks(console.site, camera_id(console, scene, camera), new.masks)
    detail = f"{camera} now has {len(new.masks)}"
    apply_edit(console, admin.name, "changed privacy masks", scene, detail)


@router.get("/scenes/{scene}/retention")
def get_retention(scene: str, console: Console) -> SceneRetention:
    """How many days the scene's events, and their pictures and clips, are kept."""
    settings = console.events.settings(scene)
    return SceneRetention(own=settings.storage, site=settings.site_storage)


@router.put("/scenes/{scene}/retention", status_code=204)
def set_retention(scene: str, new: SceneStorageConfig, console: Console, admin: Admin) -> None:
    """Replace the scene's ages; null stands for the site's. What is older goes within minutes."""
    console.events.settings(scene)
    config_edits.set_storage(console.site, scene, new)
    ages = (f"{name} {days:g}" for name, days in new.model_dump(exclude_none=True).items())
    apply_edit(console, admin.name, "changed retention", scene, ", ".join(ages) or "the site's")


@router.delete("/events/{event}", status_code=204)
def delete_event(event: str, console: Console, admin: Admin) -> None:
    """Delete an event or a moment for good, with all that is kept of it. A kept one is refused."""
    found = console.events.event(event)
    found.require_deletable()
    # The descriptors go first: once the event is gone, nobody could ask for that again.
    with suppress(NotFoundError):
        console.models.erase(found.scene, found.start_s, found.end_s)
    console.events.delete(event, admin.name)
    console.status.invalidate()
