"""Reading the cameras of a Frigate or go2rtc config. No message repeats an address from it."""

import contextlib
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from pydantic import TypeAdapter, ValidationError

from common.config.file import read_as_text, read_source
from common.config.site import endpoint
from common.config.sources import (
    PASSWORD_MARK,
    SCHEMES,
    split_password,
    token_secrets,
    with_tokens,
    without_tokens,
)
from common.errors import InputError
from common.settings import Masks, Polygon

Size = tuple[float, float]

_VARIABLE = re.compile(r"\$\{(\w+)(?::([^}]*))?\}|\{(FRIGATE_\w+)\}|\{\{|\}\}")
_SECRET_VARIABLE = re.compile(r"PASSW|TOKEN|SECRET|(?:^|_)(?:PASS|PWD?|(?:API)?KEY)\d*(?:_|$)")
# An @ after the host, the path and a = is in a field, and ends no login.
_LOGIN = re.compile(r"(\w+://[^:/@\s]+:)(.+?)(@[\w.:-]+/[^@]*=.*|@[^@]*)", re.DOTALL)
# These hosts name Frigate's own go2rtc only from inside its container or its network.
_RESTREAM = re.compile(
    r"rtsp://(?:.*@)?(?:127\.0\.0\.1|localhost|\[::1\]|0\.0\.0\.0|(?:\w+-)?(?:frigate|go2rtc)[\w-]*)"
    r":(\d+)/([^?#]+?)/?(?:[?#].*)?",
    re.IGNORECASE,
)
_QUALITY = re.compile(r"[_. -]?(?:(sub|low|lq|sd|ext)|main|high|hq|hd)(?:[_-]?stream)?$", re.I)
_SUB_STREAM_PATH = re.compile(
    r"subtype=[1-9]|channels/\d+0[2-9]\b|[_/]sub(stream)?\b|_ext\.bcs|/stream2\b|ch0_1\b", re.I
)
_MAX_HOPS = 8


@dataclass(slots=True)
class FoundCamera:
    """A camera of another program or of a device. Without a `source`, `notes` says why."""

    name: str
    source: str = ""
    password: str | None = field(default=None, repr=False)
    display_name: str = ""
    masks: Masks = ()
    notes: list[str] = field(default_factory=list)


class _UnusableError(Exception):
    """Why a stream cannot be watched, as a sentence."""


def read_variables(path: Path) -> dict[str, str]:
    """From a file of NAME=VALUE lines, or a folder of secrets with a file for each name."""

    def text(file: Path) -> str:
        try:
            return read_source(file).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None

    if path.is_dir():
        return {file.name: text(file).strip() for file in path.glob("[A-Z]*") if file.is_file()}
    if not path.exists():
        raise InputError(f"There is no file or folder {path}.")
    line = r"""\s*(?:export\s+)?(\w+)\s*=\s*(?:"(.*)"|'(.*)'|(.*?))(?:\s+#.*)?\s*"""
    found = filter(None, (re.fullmatch(line, each) for each in text(path).splitlines()))
    return {each[1]: each[2] or each[3] or each[4] or "" for each in found}


class ForeignConfig:
    """A Frigate or go2rtc config.

    `ask` gives a variable that nothing else defines. With `restream`, a HOST, cameras are watched
    through go2rtc there. `detect_size` stands in where Frigate took it from the stream.
    """

    def __init__(
        self,
        path: Path,
        variables: Mapping[str, str],
        ask: Callable[[str], str],
        restream: str | None = None,
        detect_size: Size | None = None,
    ) -> None:
        self._document = document = read_as_text(path)
        self._go2rtc = _section(document, "go2rtc") or document
        self._streams = _section(self._go2rtc, "streams")
        self._cameras = _section(document, "cameras")
        self._variables = {**_section(document, "environment_vars"), **variables}
        self._ask, self._restream, self._detect_size = ask, restream, detect_size
        self._qualities: dict[str, list[str]] = {}
        for name in self._streams:
            self._qualities.setdefault(_QUALITY.sub("", name) or name, []).append(name)
        if not self.names:
            raise InputError(
                f"{path} has no `cameras:` and no `streams:`. Give Frigate's config.yml, or "
                "go2rtc.yaml."
            )

    @property
    def names(self) -> list[str]:
        return list(self._cameras or self._qualities)

    def camera(self, name: str) -> FoundCamera:
        found = FoundCamera(name)
        try:
            if self._cameras:
                address = self._frigate_camera(_section(self._cameras, name), found)
            else:
                address = self._stream(self._sub_stream(self._qualities[name][0]))
            found.source, found.password = self._split(address)
        except _UnusableError as error:
            found.notes = [str(error)]
        if found.source.startswith("rtsps:"):
            found.notes.append("If its certificate is self-signed, set its `certificate`.")
        return found

    def _frigate_camera(self, settings: dict[str, Any], found: FoundCamera) -> str:
        if _is_off(settings):
            raise _UnusableError("It is disabled in Frigate.")
        inputs = [each for each in _listed(_section(settings, "ffmpeg").get("inputs")) if each]
        inputs = [each for each in inputs if isinstance(each, dict) and each.get("path")]
        if not inputs:
            raise _UnusableError("It has no `path` under `ffmpeg: inputs:`.")
        inputs.sort(key=lambda each: "detect" not in _listed(each.get("roles")))
        paths = [str(each["path"]).strip() for each in inputs]
        path = self._filled(next((p for p in paths if _SUB_STREAM_PATH.search(p)), paths[0]))
        found.display_name = str(settings.get("friendly_name") or "")
        found.masks = self._masks(settings, found.notes)
        if not (restream := _RESTREAM.fullmatch(path)):
            # Frigate takes a password as it is typed, and encodes it itself.
            return _with_login_encoded(path, str)
        if (stream := unquote(restream[2])) in self._streams:
            return self._stream(self._sub_stream(stream))
        if self._restream:
            return self._restreamed(stream, restream[1])
        found.notes.append(
            "Its address works only on Frigate's machine, unless --restream is given."
        )
        return _with_login_encoded(path, str)

    def _sub_stream(self, name: str) -> str:
        """Of a camera's streams in go2rtc, such as `door` and `door_sub`, the smallest."""

        def is_sub(each: str) -> bool:
            by_name = (quality := _QUALITY.search(each)) and quality[1]
            return bool(by_name or _SUB_STREAM_PATH.search(str(self._streams[each])))

        return next(filter(is_sub, (name, *self._qualities[_QUALITY.sub("", name) or name])), name)

    def _stream(self, name: str) -> str:
        if self._restream:
            return self._restreamed(name, "8554")
        for address in self._addresses(name, set()):
            return address
        raise _UnusableError(
            "Only go2rtc can open its source. To watch it through go2rtc, add --restream HOST."
        )

    def _addresses(self, name: str, seen: set[str], hops: int = 0) -> Iterator[str]:
        """The camera's own addresses among a stream's sources, which may name other streams."""
        seen.add(name)
        sources = self._streams[name]
        for source in _listed(sources.get("url") if isinstance(sources, dict) else sources):
            text = self._filled(str(source).strip()).removeprefix("ffmpeg:")
            login, at, rest = text.rpartition("@")
            address, _, options = rest.partition("#")
            address = re.sub("^rtspx:", "rtsps:", login + at + address)
            other = unquote(found[2]) if (found := _RESTREAM.fullmatch(address)) else address
            if ("audio=" in options and "video" not in options) or "media=audio" in options:
                continue
            if other in self._streams:
                if other not in seen and hops < _MAX_HOPS:
                    yield from self._addresses(other, seen, hops + 1)
            elif address.partition("://")[0].lower() in SCHEMES:
                yield _with_login_encoded(address, unquote)

    def _restreamed(self, name: str, port: str) -> str:
        rtsp = _section(self._go2rtc, "rtsp")
        user, password, listen = (
            self._filled(str(rtsp.get(key) or "")) for key in ("username", "password", "listen")
        )
        login = f"{quote(user, safe='')}:{quote(password, safe='')}@" if user else ""
        host, port = str(self._restream), listen.rpartition(":")[2] or port
        if not re.fullmatch(r"(\[.*\]|[^:]*):\d+", host):
            host = endpoint(host.strip("[]"), int(port) if port.isdecimal() else 8554)
        return f"rtsp://{login}{host}/{quote(name)}"

    def _filled(self, text: str) -> str:
        def value(match: re.Match[str]) -> str:
            if not (name := match[1] or match[3]):
                return match[0][0]
            if name not in self._variables:
                if match[2] is not None:
                    return match[2]
                self._variables[name] = self._ask(name)
            is_in_path = re.search("://[^/]+/", text[: match.start()]) and not re.search(
                r"@[\w.:{}$-]+(/|$)", text[match.end() :]
            )
            # No pattern knows every field that can hold a secret, so `_split` gets its place.
            if is_in_path and self._variables[name] and _SECRET_VARIABLE.search(name.upper()):
                return f"{{secret:{name}}}"
            return str(self._variables[name])

        return _VARIABLE.sub(value, text)

    def _split(self, address: str) -> tuple[str, str | None]:
        """The address without its password, and the password."""
        names = token_secrets(address)
        if not self._variables.keys() >= {*names}:
            raise _UnusableError("Its address names a secret that is not defined.")
        values = {name: unquote(str(self._variables[name])) for name in names}
        try:
            source, password = split_password(address)
            if not values:
                return source, password
            if len(secrets := {*values.values(), password} - {None}) == 1:
                return with_tokens(source, lambda _: PASSWORD_MARK), secrets.pop()
            encoded = {name: quote(value, safe="=") for name, value in values.items()}
            source, password = split_password(with_tokens(address, encoded.__getitem__))
        except InputError as error:
            raise _UnusableError(str(error)) from None
        if any(value in without_tokens(source).split("/", 3)[-1] for value in encoded.values()):
            raise _UnusableError(
                "Its address holds two secrets, and one is in a place that viewfuse does not know. "
                "Add it with `viewfuse camera add`, writing that one as {secret:NAME}."
            )
        return source, password

    def _masks(self, settings: dict[str, Any], notes: list[str]) -> Masks:
        shared, own = (_section(each, "motion").get("mask") for each in (self._document, settings))
        masks = {**shared, **own} if isinstance(shared, dict) and isinstance(own, dict) else own
        masks = shared if masks is None else masks
        if isinstance(masks, dict):
            named = (each for each in masks.values() if isinstance(each, dict))
            masks = [each.get("coordinates") for each in named if not _is_off(each)]
        masks = _listed(masks)
        if all(isinstance(each, str) and "," not in each for each in masks):
            masks = [masks]  # Brackets around one mask make a list of its numbers.
        detect = {**_section(self._document, "detect"), **settings, **_section(settings, "detect")}
        size = self._detect_size
        with contextlib.suppress(LookupError, TypeError, ValueError):
            size = float(detect["width"]), float(detect["height"])
        polygons = []
        for mask in filter(None, masks):
            try:
                polygons.append(_polygon(",".join(map(str, _listed(mask))), size))
            except _UnusableError as error:
                notes += [] if str(error) in notes else [str(error)]
        try:
            return TypeAdapter(Masks).validate_python(polygons)
        except ValidationError:
            notes.append("Its masks were left out: there are over 50, or one has over 200 corners.")
            return ()


def _polygon(text: str, size: Size | None) -> Polygon:
    try:
        numbers = [float(each) for each in text.removeprefix("poly,").strip(", ").split(",")]
    except ValueError:
        numbers = []
    if len(numbers) < 6 or len(numbers) % 2 or not all(map(math.isfinite, numbers)):
        raise _UnusableError("A mask was left out, as it is no list of three or more corners.")
    width, height = 1.0, 1.0
    # A corner that was dragged past the picture's edge is a little over 1.
    if max(numbers) >= 2:
        if not (size and min(size) >= 1):
            raise _UnusableError(
                "A mask in pixels was left out, as the config has no `detect` width and height. "
                "Give that stream's size, as in --detect-size 1280x720."
            )
        width, height = size

    def fraction(number: float, whole: float) -> float:
        return round(min(max(number / whole, 0.0), 1.0), 4)

    corners = zip(numbers[::2], numbers[1::2], strict=True)
    return tuple((fraction(x, width), fraction(y, height)) for x, y in corners)


def _with_login_encoded(address: str, decode: Callable[[str], str]) -> str:
    login = _LOGIN.fullmatch(address)
    # In host:554/path?password=a@b, the @ ends no login.
    if not login or re.match(r"\d+/.*=", login[2]):
        return address
    return login[1] + quote(decode(login[2]), safe="") + login[3]


def _section(parent: Mapping[str, Any], key: str) -> dict[str, Any]:
    return value if isinstance(value := parent.get(key), dict) else {}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _is_off(settings: Mapping[str, Any]) -> bool:
    return str(settings.get("enabled")).lower() in ("false", "no", "off", "0")
