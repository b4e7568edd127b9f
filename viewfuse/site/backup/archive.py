"""A backup is a zip file: first the manifest, then each of the site's files under `site/`."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from common.config.folder import Site
from common.config.sources import parse_cut
from common.errors import InputError

FORMAT_VERSION = 1
MANIFEST = "viewfuse-backup.json"
SITE = "site"
PRIVATE = ("keys", "secrets", "state")
MEDIA = (".jpg", ".mp4")

Progress = Callable[[int], object]
"""Is told the size of each file that is done."""


@dataclass(slots=True)
class Summary:
    files: int = 0
    size: int = 0
    warnings: list[str] = field(default_factory=list)


def tally(files: int) -> bytes:
    """The zip's comment. A zip's list of members has no checksum, so damage could shorten it."""
    return f"A viewfuse site of {files} files".encode()


def is_backup(path: Path) -> bool:
    """By the name of the first member, which a zip file has at byte 30."""
    with path.open("rb") as file:
        start = file.read(30 + len(MANIFEST))
    return start.startswith(b"PK\3\4") and start[30:] == MANIFEST.encode()


def outside_files(site: Site) -> list[str]:
    try:
        config = site.read_config()
    except InputError as error:
        return [f"the config has a fault: {error}"]
    cameras = config.cameras().values()
    named = {part.certificate for part in (*cameras, *config.notifications.targets.values())}
    named |= {str(parse_cut(s).path) for c in cameras if not c.is_live for s in c.source}
    inside = Path(os.path.abspath(site.folder))  # noqa: PTH100 - links are not to be resolved
    outside = sorted(
        name
        for name in named
        if name and inside not in Path(os.path.normpath(inside / name)).parents
    )
    if not outside:
        return []
    more = f" and {len(outside) - 3} more" if len(outside) > 3 else ""
    return [f"the config names {', '.join(outside[:3])}{more}, outside the site and its backup."]


def is_plain(name: str) -> bool:
    """Whether a member's name is a path that stays under the site."""
    root, *parts = name.split("/")
    inside = root == SITE and bool(parts) and not {"", ".", ".."} & set(parts)
    return inside and name.isprintable() and "\\" not in name and len(parts) <= 100
