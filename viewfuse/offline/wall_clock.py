"""When a recording began, and which camera made it, as far as its path says.

Instants are seconds since 1970. A name without a zone is read in this machine's zone and shown in
it again, so it keeps its digits. One in UTC, as Frigate's are, is shown in this machine's zone.
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from common.errors import InputError

_YEAR = r"(?P<year>(?:19|20)\d\d)"
_DATE = rf"{_YEAR}[-_./]?(?P<month>\d\d)[-_./]?(?P<day>\d\d)"
_TIME = (
    r"(?P<hour>\d\d)[-_.:h]?(?P<minute>\d\d)"
    r"(?:[-_.:m]?(?P<second>\d\d)s?(?:(?:[.,]|(?=\d{3}(?!\d))|-(?=\d{6}$))(?P<fraction>\d{1,6}))?)?"
    r"(?!\d)(?P<zone>Z(?![a-z])|[ _]?UTC|\+\d\d:?\d\d(?!\d)|-(?:0\d|1[0-2]):?[03]0$)?"
    r"(?: ?(?P<half>[AP]M)(?![a-z]))?"
)
_STAMP = rf"(?<!\d){_DATE}(?:[-_T. ]{{0,3}}| at ){_TIME}"
_DATE_FOLDER = rf"(?:^|/){_DATE}"
_PREFIX = r"(?P<prefix>[^/]*?)"
# The first that matches the end of a path holds. What no group of letters captures is dropped.
_LAYOUTS = tuple(
    re.compile(pattern + "$", re.IGNORECASE)
    for pattern in (
        # NVR_ch1_main_20260302140000_20260302150000, RecM01_20260302_140000_140100_6D28808_1A468F9
        rf"(?:^|/){_PREFIX}{_STAMP}(?P<suffix>[^/]*)",
        # Frigate: 2026-03-02/14/door/00.10, and before 0.12, 2026-03/02/14/door/00.10
        rf"{_DATE_FOLDER}/(?P<hour>\d\d)/(?P<camera>[^/]+)/(?P<minute>\d\d)\.(?P<second>\d\d)",
        # Dahua: 2026-03-02/001/dav/14/14.00.00-14.05.00[R][0@0][0]
        rf"{_DATE_FOLDER}/(?P<camera>\d+)/dav/(?:\d+/)*{_TIME}[^/]*",
        # ZoneMinder's deep scheme: 26/03/02/14/00/10
        r"(?:^|/)(?P<year>\d\d)/(?P<month>\d\d)/(?P<day>\d\d)/(?P<hour>\d\d)/(?P<minute>\d\d)"
        r"/(?P<second>\d\d)(?:/[^/]*-video[^/]*)?",
        # A Unix time, in seconds or milliseconds
        rf"(?:^|/)(?:\d\dM\d\dS_|{_PREFIX})(?<!\d)(?P<unix>1[3-9]\d{{8}})"
        r"(?:\.?(?P<fraction>\d{3}))?(?!\d)(?P<suffix>[^/]*)",
        # Folders for the hour: 20260302/14/05, 2026030214/05M10S
        rf"{_DATE_FOLDER}/?(?P<hour>\d\d)/(?P<minute>\d\d)(?:[-_.m](?P<second>\d\d)s?)?",
        # Folders for the date: 2026-03-02/14-00-10, 2026/03/02/door/140010
        rf"{_DATE_FOLDER}(?:/?\d\d)?/(?:(?P<camera>[^/]+)/)??(?:\d\d/)?"
        rf"(?:(?P<prefix>[^/]*?)[-_ ])??{_TIME}(?P<suffix>[^/]*)",
        # A folder for the instant: 2026-03-02T14-00-00/door
        rf"(?:^|/)[^/]*?{_STAMP}[^/]*/(?P<camera>[^/]+)",
    )
)
_FRIGATE, _BY_DATE = _LAYOUTS[1], _LAYOUTS[-2]
_DATE_PART = re.compile(rf"{_DATE}(?:\d\d)?|(?:19|20)\d\d(?:-?\d\d)?")
_YEAR_LAST = re.compile(
    r"(?<!\d)(?:[0-3]?\d([-_./])[0-3]?\d\1|(?:[0-3]\d){2})20\d\d(?:\d{6})?(?!\d)"
)
# An end time, a length, a size or a counter, which differs from file to file of one camera.
_SERIAL = re.compile(r"[0-9a-f]*\d[0-9a-f]*|(?:tp|t|e)\d{4,}|\d+s|to|dst|[a-z]", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class NamedStart:
    """The time in a recording's path, and the parts of that path that may name its camera."""

    start_s: float
    precision_s: int
    folders: tuple[str, ...]
    """The folders above those that hold the date or time."""
    camera: str
    """What the layout itself gives as the camera, if anything."""
    label: str
    """The words around the time in the file's name."""
    channel: str
    """A short number after the time, which is a camera's if several files share that time."""


def normalised(path: Path) -> Path:
    """The absolute path, without `..`. Links are not resolved, since their names may hold dates."""
    return Path(os.path.normpath(path.absolute()))


def named_start(path: Path) -> NamedStart | None:
    """The start that a video's or a frame folder's absolute path gives."""
    text = (path if path.is_dir() else path.with_suffix("")).as_posix()
    for layout in _LAYOUTS:
        if not (match := layout.search(text)):
            continue
        fields = {name: value for name, value in match.groupdict().items() if value}
        if layout is _BY_DATE and _is_counter(path, fields):
            continue
        is_frigate = layout is _FRIGATE and re.search(r"\d{4}-\d\d-\d\d/", match[0])
        with suppress(ValueError):
            start_s = _instant_s(fields | ({"zone": "Z"} if is_frigate else {}))
            precision_s = 1 if fields.keys() & {"second", "unix"} else 60
            folders = Path(text[: match.start()]).parts
            channel = re.search(r"(?<![^\W_])[^\W_]?\d{0,2}$", fields.get("suffix", ""))
            camera, label = fields.get("camera", ""), _label(fields)
            return NamedStart(
                start_s, precision_s, folders, camera, label, channel[0] if channel else ""
            )
    return None


def _is_counter(path: Path, fields: dict[str, str]) -> bool:
    """Under a date, `clip_0012` and ZoneMinder's `1234/1234-video` are numbered, and not timed."""
    is_event = path.name.isdecimal() if path.is_dir() else "-video" in fields.get("suffix", "")
    return is_event or ("prefix" in fields and "second" not in fields)


def has_year_last(path: Path) -> bool:
    """Whether the end of a path holds a date such as 02-03-2026, which is not read."""
    return bool(_YEAR_LAST.search("/".join(path.absolute().parts[-3:])))


def without_dates(folders: tuple[str, ...]) -> list[str]:
    """The folders that may name a camera: no date, nor a month, day or hour below one."""
    kept, dated = [], False
    for folder in folders:
        if _DATE_PART.fullmatch(folder):
            dated = True
        elif not (dated and re.fullmatch(r"\d\d", folder)):
            kept.append(folder)
    return kept


def parse_start(start: str | datetime) -> float:
    """The instant that `--start` gives."""
    if isinstance(start, datetime):
        return start.timestamp()
    text = re.sub(r"(?<=[ T])(?=\d:)", "0", str(start).strip())
    with suppress(ValueError):
        if match := re.fullmatch(_STAMP, text, re.IGNORECASE):
            return _instant_s({name: value for name, value in match.groupdict().items() if value})
        if len(text) > len("2026-03-02"):
            return datetime.fromisoformat(text).timestamp()
    raise InputError(f'--start "{start}" is no date and time. Write it as 2026-03-02T14:00:00.')


def local_time(instant_s: float) -> datetime:
    """The scene's local time, without a zone."""
    return datetime.fromtimestamp(round(instant_s, 3))  # noqa: DTZ006


def _instant_s(fields: dict[str, str]) -> float:
    fraction_s = float(f"0.{fields.get('fraction', 0)}")
    if "unix" in fields:
        return int(fields["unix"]) + fraction_s
    year, month, day, hour, minute, second = (
        int(fields.get(name, 0)) for name in ("year", "month", "day", "hour", "minute", "second")
    )
    if "half" in fields:
        hour = hour % 12 + 12 * (fields["half"].upper() == "PM")
    time = datetime(year + 2000 * (year < 100), month, day, hour, minute, second)  # noqa: DTZ001
    if zone := fields.get("zone"):
        digits = re.sub(r"\D", "", zone) or "0000"
        offset = timedelta(hours=int(digits[:2]), minutes=int(digits[2:]))
        time = time.replace(tzinfo=UTC) + (offset if zone[0] == "-" else -offset)
    return time.timestamp() + fraction_s


def _label(fields: dict[str, str]) -> str:
    prefix = fields.get("prefix", "").removesuffix("DST").strip("-_. ([")
    words = re.split(r"[\W_]+", re.sub(r"\[.*", "", fields.get("suffix", "")))
    return "_".join(filter(None, [prefix, *(w for w in words if not _SERIAL.fullmatch(w))]))
