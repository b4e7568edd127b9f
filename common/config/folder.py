"""A site folder: where its config, keys, secrets and state lie."""

from dataclasses import dataclass
from pathlib import Path

from common.config.file import read_config
from common.config.site import CameraId, SiteConfig
from common.errors import InputError
from common.runtime.files import replace_text

__all__ = ["CameraId", "Site", "read_password"]

MAX_SECRET_BYTES = 4096
_PRIVATE = ("keys", "secrets", "state", "deploy/edges", "alertmanager", ".env")
_OURS = {*_PRIVATE, "deploy", "viewfuse.yml", "docker-compose.yml", "stack.yml", "camera.pem"}


@dataclass(frozen=True, slots=True)
class Site:
    """The paths in a site folder."""

    folder: Path

    @property
    def config_path(self) -> Path:
        return self.folder / "viewfuse.yml"

    def read_config(self) -> SiteConfig:
        return read_config(self.config_path)

    def keep_out_of_git(self) -> None:
        """Have git ignore the folder, or only its private parts if it holds other things too."""
        path = self.folder / ".gitignore"
        if {each.name for each in self.folder.iterdir()} <= _OURS:
            replace_text(path, "# This folder holds keys and passwords.\n*\n")
            return
        present = path.read_bytes().splitlines() if path.exists() else []
        lacking = [f"/{name}" for name in _PRIVATE if f"/{name}".encode() not in present]
        if lacking and b"*" not in present:
            with path.open("a") as file:
                print("\n# viewfuse's keys, passwords and state.", *lacking, sep="\n", file=file)

    @property
    def server_key(self) -> Path:
        """The secret key. The public one lies beside it, as `public_key_path` says."""
        return self.folder / "keys" / "server.key"

    def camera_key(self, camera: CameraId) -> Path:
        return self.folder / "keys" / "cameras" / camera.scene / f"{camera.camera}.key"

    def secret_path(self, name: str) -> Path:
        return self.folder / "secrets" / name

    def read_secret(self, name: str) -> str:
        return read_password(self.secret_path(name))

    def write_secret(self, name: str, secret: str) -> None:
        self.secret_path(name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_text(self.secret_path(name), secret + "\n", private=True)

    @property
    def state(self) -> Path:
        """All that running processes write."""
        return self.folder / "state"

    def scene_state(self, scene: str) -> Path:
        """A scene's models and its record of descriptors."""
        return self.state / "scenes" / scene

    def last_aim_path(self, camera: CameraId) -> Path:
        """Holds the `aim` that a camera had when it was removed."""
        return self.scene_state(camera.scene) / "removed" / f"{camera.camera}.aim"

    def server_state(self, server: str) -> Path:
        """A fusion server's events, evidence and logins."""
        return self.state / "servers" / server

    def edge_state(self, camera: CameraId) -> Path:
        return self.state / "edges" / camera.scene / camera.camera


def read_password(path: Path) -> str:
    """The one line of a file. Spaces count; the line's ending does not."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            password = file.read(MAX_SECRET_BYTES + 1).strip("\n")
    except OSError as error:
        raise InputError(f"Cannot read the password in {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if not password or "\n" in password or len(password) > MAX_SECRET_BYTES:
        raise InputError(f"{path} should hold the password on one line, and nothing else.")
    return password
