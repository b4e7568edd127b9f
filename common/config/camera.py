"""The settings of one camera, and of a scene that replays recordings."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from common.config.sources import is_address, is_local_camera, split_password, token_secrets
from common.errors import InputError
from common.settings import Masks, Name, Settings

# Not a recording with a time of day in its name and a cut after it, like 12:30.mp4@0-99.
_LOGIN = re.compile(r"[^/]*:[^/]*@(?!\d*-\d*$)")


class CameraConfig(Settings):
    """The settings of one camera."""

    source: tuple[Annotated[str, Field(min_length=1)], ...] = Field(min_length=1, max_length=1000)
    """An RTSP or HTTP address with no password in it, a local camera, or a video file or frame
    folder to replay. Recordings may be a list, each cut as `PATH@FIRST-LAST`. Paths are relative
    to the site folder. In an address, `{secret:NAME}` stands for the token in `secrets/NAME`."""

    secret: Name | None = None
    """The file under `secrets/` that holds the password. Cameras on one recorder can share it."""

    transport: Literal["tcp", "udp"] = "tcp"
    """What carries an RTSP stream. RTSPS always goes over TCP, inside its TLS connection."""

    certificate: str | None = None
    """A PEM file with the camera's own TLS certificate, relative to the site folder. The camera
    must then show exactly this one, whatever its name and dates."""

    delay_s: float = Field(0.0, ge=0, le=5)
    """How long the camera's encoder holds a picture. It is taken off the capture time."""

    masks: Masks = ()
    """Polygons to ignore, each a list of `[x, y]` in fractions of the picture."""

    aim: int = Field(0, ge=0)
    """Goes up by one when the camera is re-aimed or replaced, which makes its view relearn."""

    pictures: bool = True
    """With `false`, no picture or clip ever leaves this camera's edge."""

    @field_validator("source", mode="before")
    @classmethod
    def _one_or_many(cls, source: object) -> object:
        return [source] if isinstance(source, str | int) else source

    @field_validator("source")
    @classmethod
    def _holds_no_password(cls, sources: tuple[str, ...]) -> tuple[str, ...]:
        if any(not is_address(source) and _LOGIN.match(source) for source in sources):
            raise ValueError(
                "this looks like an address with a password. Start it with rtsp:// or http://, "
                "take the password out, and store it with `viewfuse camera password`"
            )
        for address in filter(is_address, sources):
            try:
                _, password = split_password(address, tokens=False)
            except InputError as error:
                raise ValueError(str(error)) from None
            if password is not None:
                raise ValueError(
                    "this address holds a password. Take it out, and store it with "
                    "`viewfuse camera password`"
                )
        return sources

    @model_validator(mode="after")
    def _only_recordings_are_listed(self) -> Self:
        if len(self.source) > 1 and self.is_live:
            raise ValueError("only recordings can be listed; give each live source its own camera")
        return self

    @property
    def secret_names(self) -> list[str]:
        """The files under `secrets/` that this camera uses."""
        return [name for name in (self.secret, *token_secrets(self.source[0])) if name]

    @property
    def is_live(self) -> bool:
        return any(is_address(source) or is_local_camera(source) for source in self.source)


class ReplayConfig(Settings):
    """The settings of a scene whose cameras replay recordings."""

    fps: float | None = Field(None, gt=0, le=240)
    """The rate of frame folders (7 if unset) and of raw video streams, which have no timestamps."""

    take_seconds: tuple[Annotated[int, Field(ge=1)], ...] | None = None
    """How long each take of the list plays. If unset, its longest view, rounded up."""

    origin_s: int = 0
    """An instant, in seconds since 1970, at which the list of takes starts."""
