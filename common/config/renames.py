"""The config's list of renamed scenes and cameras, and which of them a server has carried out.

A rename is one atomic change to `viewfuse.yml`. The scene's server then moves what it has stored,
in steps that may each be repeated, and notes each step that is done. So it works on any machine.
"""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from pydantic import model_validator

from common.errors import InputError
from common.runtime.files import replace_text
from common.settings import Name, Settings

MAX_RENAMES = 200
_VERSION = 1


class Rename(Settings):
    """One change of a scene's or a camera's name."""

    id: Name
    """Tells this rename from all others."""

    server: Name
    """The server that stores the scene."""

    scene: Name
    """The scene, as it was named then."""

    camera: Name | None = None
    """The camera's old name. If unset, the scene itself was renamed."""

    to: Name
    """The new name."""

    @model_validator(mode="after")
    def _changes_the_name(self) -> Self:
        if self.to == self.old:
            raise ValueError("a rename needs another name")
        return self

    @property
    def old(self) -> str:
        return self.camera or self.scene


def lasting_id(renames: Sequence[Rename], scene: str, camera: str | None = None) -> str:
    """What tells a scene, or a camera within its scene, from the others through all renames.

    It is the first name. One that was added under a name given up by another has a suffix.
    """
    for change in reversed(renames):
        if change.camera is None:
            if change.scene == scene:
                return camera or f"{scene}@{change.id}"
            scene = change.scene if change.to == scene else scene
        elif change.scene == scene:
            if change.camera == camera:
                return f"{camera}@{change.id}"
            camera = change.camera if change.to == camera else camera
    return camera or scene


class RenameProgress:
    """The steps that one server has finished. A rename's last step is named by its id."""

    def __init__(self, server_state: Path) -> None:
        self._path = server_state / "renames.json"

    def done(self) -> list[str]:
        try:
            stored = json.loads(self._path.read_bytes())
            if stored["version"] == _VERSION:
                return list(stored["done"])
        except (FileNotFoundError, NotADirectoryError):
            return []
        except (OSError, ValueError, LookupError, TypeError):
            pass
        # Doing them all again could give one scene's events to another.
        raise InputError(
            f"{self._path} cannot be read. Delete it, and the `renames` in viewfuse.yml."
        )

    def note(self, step: str) -> None:
        done = [*self.done(), step][-4 * MAX_RENAMES :]
        replace_text(self._path, json.dumps({"version": _VERSION, "done": done}))

    def pending(self, renames: Iterable[Rename], server: str) -> list[Rename]:
        own = [rename for rename in renames if rename.server == server]
        done = set(self.done()) if own else set()
        return [rename for rename in own if rename.id not in done]
