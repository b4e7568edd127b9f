"""Asking one camera or recorder for its streams by ONVIF. The network is never searched."""

import asyncio
import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from common.config.site import endpoint
from common.config.sources import split_password
from common.errors import InputError, ViewfuseError

SCHEME = "onvif://"
TIMEOUT_S = 15.0
"""For each request."""
_MAX_PROFILES = 512
_ENOUGH_WIDTH_PX = 480
_REFUSAL = re.compile(r"(?i)not ?authori|unauthori|\b40[13]\b|authenticat|security token")
_SETUP = {"Stream": "RTP-Unicast", "Transport": {"Protocol": "RTSP"}}


@dataclass(frozen=True, slots=True)
class Stream:
    """One of a device's streams. `source` has the user's name, and no password."""

    channel: int
    """Which of the device's cameras it shows, from 1."""
    profile: str
    codec: str
    width: int
    height: int
    source: str

    def __str__(self) -> str:
        return f"{self.profile}, {self.codec} {self.width}x{self.height}"


def split_device(text: str) -> tuple[str, str | None]:
    """`onvif://USER@HOST:PORT` as an HTTP address without its password, and the password."""
    return split_password("http://" + re.sub(r"(?i)^(onvif|http)://", "", text.strip()))


def best_streams(streams: list[Stream]) -> list[Stream]:
    """For each channel, the smallest stream that shows enough, or else the largest."""

    def rank(stream: Stream) -> tuple[bool, bool, int]:
        small = stream.width < _ENOUGH_WIDTH_PX
        return small, stream.codec == "JPEG", -stream.width if small else stream.width

    channels = sorted({stream.channel for stream in streams})
    return [min((s for s in streams if s.channel == each), key=rank) for each in channels]


def ask_streams(device: str, password: str | None) -> list[Stream]:
    """`device` is from `split_device`. The login is sent to that host alone."""
    import aiohttp

    parts = urlsplit(device)
    host, port = str(parts.hostname), parts.port or 80
    place = endpoint(host, port)
    # The libraries log whole answers, which may hold a password.
    for name in ("onvif", "zeep"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        streams = asyncio.run(_ask(host, port, unquote(parts.username or ""), password))
    except (TimeoutError, aiohttp.ClientConnectorError):
        raise ViewfuseError(
            f"Nothing answers at {place}. Check the host, that ONVIF is turned on in the device, "
            "and its ONVIF port: 80, 8000, 8080, 2020 and 8899 are common."
        ) from None
    # A device's answer may be anything, and the library fails on it in many ways.
    except Exception as error:  # noqa: BLE001
        said = error, getattr(error, "status_code", ""), *(getattr(error, "subcodes", None) or ())
        if _REFUSAL.search(" ".join(map(str, said))):
            raise InputError(
                f"{place} refused the login. Write it as {SCHEME}USER@HOST and check the password. "
                "Many devices have separate ONVIF users, and must allow WS-UsernameToken."
            ) from None
        raise ViewfuseError(
            f"{place} does not answer as an ONVIF device does. Check its ONVIF port, or add the "
            "camera by its RTSP address."
        ) from None
    if not streams:
        raise ViewfuseError(f"{place} offers no video stream by ONVIF. Add it by its RTSP address.")
    return streams


async def _ask(host: str, port: int, user: str, password: str | None) -> list[Stream]:
    import onvif
    from zeep.exceptions import Fault

    # Many devices' clocks are wrong, and many name an address that is not theirs from here.
    camera = onvif.ONVIFCamera(
        *(host, port, user, password or "", str(Path(onvif.__file__).parent / "wsdl")),
        no_cache=True,
        adjust_time=True,
        nat_override=True,
    )
    try:
        await asyncio.wait_for(camera.update_xaddrs(), TIMEOUT_S)
        media: Any = await camera.create_media_service()
        profiles = await asyncio.wait_for(media.GetProfiles(), TIMEOUT_S)
        streams, channels = [], dict[str, int]()
        for profile in (profiles or [])[:_MAX_PROFILES]:
            source, encoder = profile.VideoSourceConfiguration, profile.VideoEncoderConfiguration
            if source is None:
                continue
            channel = channels.setdefault(source.SourceToken, len(channels) + 1)
            request = {"StreamSetup": _SETUP, "ProfileToken": profile.token}
            try:
                answer = await asyncio.wait_for(media.GetStreamUri(request), TIMEOUT_S)
                address = _address(answer.Uri or "", host, user)
            except (Fault, ValueError, InputError):  # A recorder's channel may have no camera.
                continue
            size = encoder and encoder.Resolution
            width, height = (size.Width or 0, size.Height or 0) if size else (0, 0)
            name, codec = _printable(profile.Name), _printable(encoder and encoder.Encoding)
            streams.append(Stream(channel, name, codec, width, height, address))
        return streams
    finally:
        await camera.close()


def _address(uri: str, host: str, user: str) -> str:
    """The stream's address on the host that was asked, whichever host the device named."""
    parts = urlsplit(uri.strip())
    place = endpoint(host, parts.port or 0).removesuffix(":0")
    login = f"{quote(user, safe='')}@" if user else ""
    address = parts._replace(netloc=login + place).geturl()
    if not address.isprintable():
        raise ValueError("no address")
    return split_password(address)[0]


def _printable(text: object) -> str:
    return "".join(filter(str.isprintable, str(text or "")))[:60] or "unnamed"
