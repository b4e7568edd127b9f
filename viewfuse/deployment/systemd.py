"""A unit that runs a site, or one exported edge, under systemd."""

import hashlib
import re
import sys
from contextlib import suppress
from pathlib import Path

from common.config.folder import Site
from common.config.site import SiteConfig
from common.errors import InputError
from viewfuse.deployment.tree import project_file

INSTALLED_UNITS = Path("/etc/systemd/system")


def unit_name(site: Site, config: SiteConfig) -> str:
    """The name under which this folder is installed already, else one that replaces no other."""
    folder = str(site.folder.resolve())
    for path in sorted(INSTALLED_UNITS.glob("viewfuse*.service")):
        with suppress(OSError):
            if f"\nReadWritePaths={_quoted(folder)}\n".encode() in path.read_bytes():
                return path.stem
    words = ["viewfuse"]
    if not site.server_key.exists():
        words += [word for camera in config.cameras() for word in camera]
    name = "-".join(words)
    # The cameras a-b/c and a/b-c would have one name.
    if "-" in "".join(words) or (INSTALLED_UNITS / f"{name}.service").exists():
        name += f"-{hashlib.sha256(folder.encode()).hexdigest()[:6]}"
    return name


def unit_text(site: Site, config: SiteConfig, name: str) -> str:
    folder = site.folder.resolve()
    role = ["up", str(folder)]
    if not site.server_key.exists():
        if len(config.cameras()) != 1:
            raise InputError(f"There is no {site.server_key}. Restore it from a backup.")
        role = ["edge", str(folder), *map(str, config.cameras())]
    command = [sys.executable, "-P", "-m", "viewfuse", *role]
    settings = {
        "Description": name,
        # systemd gives this folder to the unit's user, so two units cannot share it.
        "CacheDirectory": name,
        "User": str(folder.stat().st_uid),
        "ExecStart": " ".join(_quoted(word).replace("$", "$$") for word in command),
        "ReadWritePaths": _quoted(str(folder)),
    }
    template = project_file("deploy/viewfuse.service").read_text()
    template = template.replace("%C/viewfuse", f"%C/{name}")
    return re.sub(
        rf"(?m)^({'|'.join(settings)})=.*",
        lambda line: f"{line[1]}={settings[line[1]]}",
        template[template.index("[Unit]") :],
    )


def _quoted(word: str) -> str:
    if not word.isprintable():
        raise InputError("A unit cannot name a path with control characters. Rename the folder.")
    escaped = re.sub(r'(["\\])', r"\\\1", word).replace("%", "%%")
    return word if re.fullmatch(r"[\w/.-]+", word) else f'"{escaped}"'
