"""Renaming scenes and cameras: the change to the config, and moving what their server stored."""

import contextlib
import fcntl
import logging
import secrets
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml.comments import CommentedMap

from common.config.file import camera_entry, editing, entry, validate
from common.config.folder import CameraId, Site, keep_for_server, load_config
from common.config.renames import MAX_RENAMES, Rename, RenameProgress
from common.config.site import SiteConfig
from common.errors import InputError, StorageError
from common.link.sockets import public_key_path
from common.runtime.files import replacing
from common.settings import check_name
from viewfuse.site.editing import edit_target_scenes, edit_zones, login_stores

log = logging.getLogger(__name__)


def rename(site: Site, scene: str, camera: str | None, to: str) -> Rename:
    """Change the config. The scene's server, or `finish_renames`, then moves the rest."""
    try:
        check_name(to)
    except ValueError as error:
        raise InputError(
            f"That cannot be the new name: {error}. For spaces, set a display name instead."
        ) from None
    with editing(site.config_path) as document:
        before = validate(document, site.config_path)
        settings = before.scene(scene)
        if camera:
            before.camera(scene, camera)
        if to in (settings.cameras if camera else before.scenes):
            raise InputError(f'"{to}" is taken. Choose another name, or remove that one first.')
        id = f"{time.strftime('%Y%m%d', time.gmtime())}-{secrets.token_hex(4)}"
        change = Rename(id=id, server=settings.server, scene=scene, camera=camera, to=to)
        moves = {
            CameraId(scene, view): CameraId(scene, to) if camera else CameraId(to, view)
            for view in ([camera] if camera else settings.cameras)
        }
        _edit(document, before, change, moves)
        after = validate(document, site.config_path)
        if after.cameras().keys() != {moves.get(each, each) for each in before.cameras()}:
            raise InputError(
                f"In {site.config_path.name}, these cameras are shared through a YAML anchor. "
                "Write them out separately first."
            )
        # Until the config is replaced, both names have the key.
        for old, new in moves.items():
            _copy_edge_files(site, old, new)
    for old in moves:
        for path in _edge_files(site, old):
            path.unlink(missing_ok=True)
        for folder in site.edge_state(old), site.camera_key(old).parent:
            with contextlib.suppress(OSError):
                folder.rmdir()
    return change


def _edit(
    document: CommentedMap, before: SiteConfig, change: Rename, moves: dict[CameraId, CameraId]
) -> None:
    field = "{camera}" if change.camera else "{scene}"
    for old in moves:
        # The user's recorder goes on knowing it by its old name.
        template = before.camera(*old).recorder_url or before.recorder_url
        if template and field in template:
            camera_entry(document, old)["recorder_url"] = template.replace(field, change.old)
    if change.camera:
        edit_zones(document, before, CameraId(change.scene, change.camera), change.to)
        _rename_key(entry(document, "scenes", change.scene, "cameras"), change.old, change.to)
    else:
        edit_target_scenes(document, before, change.scene, change.to)
        _rename_key(entry(document, "scenes"), change.old, change.to)
    line = CommentedMap(change.model_dump(exclude_none=True))
    line.fa.set_flow_style()
    document["renames"] = [*(document.get("renames") or ()), line][-MAX_RENAMES:]


def _rename_key(mapping: dict[Any, Any], old: str, new: str) -> None:
    """The entry keeps its place and its comments."""
    place, key = next((n, key) for n, key in enumerate(mapping) if str(key) == old)
    value = mapping.pop(key)
    if isinstance(mapping, CommentedMap):
        mapping.insert(place, new, value)
        if key in mapping.ca.items:
            mapping.ca.items[new] = mapping.ca.items.pop(key)
    else:
        mapping[new] = value


def _edge_files(site: Site, camera: CameraId) -> list[Path]:
    key = site.camera_key(camera)
    return [key, public_key_path(key), site.edge_state(camera) / "aim.npz"]


def _copy_edge_files(site: Site, old: CameraId, new: CameraId) -> None:
    for source, target in zip(_edge_files(site, old), _edge_files(site, new), strict=True):
        if not source.exists():
            target.unlink(missing_ok=True)
            continue
        with source.open("rb") as original, replacing(target, private=True) as copy:
            shutil.copyfileobj(original, copy)


def is_finished(site: Site, change: Rename) -> bool:
    return change.id in RenameProgress(site.server_state(change.server)).done()


def finish_renames(site: Site, server: str | None, *, wait: bool = False) -> None:
    """Move what is stored under old names, unless the server runs, and so does that itself.

    After any failure, calling it again goes on where it stopped. A server that starts has to
    `wait` for a command that is doing this.
    """
    loaded = load_config(site)
    if not loaded.config.renames:
        return
    server = loaded.config.server_name(server)
    progress = RenameProgress(site.server_state(server))
    if not progress.pending(loaded.config.renames, server):
        return
    with contextlib.suppress(BlockingIOError), _server_lock(site, server, wait):
        # A fallback on a config with the old names would find nothing under them.
        keep_for_server(site, server, loaded)
        for change in progress.pending(loaded.config.renames, server):
            log.info("renaming %s to %s", change.old, change.to)
            # What a removed scene or camera of the new name left must not mix with this one's.
            aside = f"{change.to[:30]}.removed-{change.id[:20]}"
            steps = (f"{change.id}/aside", change.to, aside), (change.id, change.old, change.to)
            for step, old, new in steps:
                if step not in progress.done():
                    if change.camera:
                        _move_camera(site, server, change.scene, old, new)
                    else:
                        _move_scene(site, loaded.config, server, old, new)
                    progress.note(step)


@contextlib.contextmanager
def _server_lock(site: Site, server: str, wait: bool) -> Iterator[None]:
    site.state.mkdir(mode=0o700, exist_ok=True)
    site.server_state(server).mkdir(parents=True, exist_ok=True)
    with (site.server_state(server) / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield


def _move_scene(site: Site, config: SiteConfig, server: str, old: str, new: str) -> None:
    from fusion_server.store.renaming import rename_scene

    source, target = site.scene_state(old), site.scene_state(new)
    if source.exists():
        if target.exists():
            target.rename(target.with_name(f"{new[:30]}.removed-{secrets.token_hex(4)}"))
        source.rename(target)
    rename_scene(site.server_state(server), old, new)
    for logins in login_stores(site, config):
        logins.rename_scene(old, new)


def _move_camera(site: Site, server: str, scene: str, old: str, new: str) -> None:
    from fusion_server.learning.activity import ActivityLearner
    from fusion_server.learning.learner import rename_view
    from fusion_server.store.renaming import rename_camera

    rename_view(site.scene_state(scene), old, new)
    week = ActivityLearner(site.scene_state(scene))
    week.rename(old, new)
    if week.fault:
        raise StorageError(week.fault)
    rename_camera(site.server_state(server), scene, old, new)
