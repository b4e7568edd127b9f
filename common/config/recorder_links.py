"""Address templates that lead from an event to the same instant in the user's own recorder."""

import math
import re
from datetime import UTC, datetime
from typing import Annotated
from urllib.parse import quote
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field

_FIELD = re.compile(r"\{([^{}:]*)(?::([^{}]*))?\}")
_NAMES = "scene, camera, start, end, start_s, end_s, start_ms, end_ms, local_start and local_end"


def recorder_link(
    template: str, scene: str, camera: str, span_s: tuple[float, float], time_zone: str | None
) -> str:
    """Raises ValueError for a field that does not exist."""
    values: dict[str, object] = {"scene": scene, "camera": camera}
    zone = ZoneInfo(time_zone) if time_zone else None
    for name, time_s in ("start", math.floor(span_s[0])), ("end", math.ceil(span_s[1])):
        utc = datetime.fromtimestamp(time_s, UTC)
        values |= {name: utc, f"local_{name}": utc.astimezone(zone)}
        values |= {f"{name}_s": time_s, f"{name}_ms": 1000 * time_s}

    def filled(field: re.Match[str]) -> str:
        name, layout = field.groups()
        if (value := values.get(name)) is None:
            raise ValueError(f"{{{name}}} is no field of a recorder's address. They are {_NAMES}")
        if isinstance(value, datetime):
            value = value.strftime(layout) if layout else value.isoformat().replace("+00:00", "Z")
        elif layout:
            raise ValueError(f"{{{name}}} takes no format. Only dates and times do")
        return quote(str(value), safe=":")

    return _FIELD.sub(filled, template)


def _check(template: str) -> str:
    template = template.strip()
    link = recorder_link(template, "scene", "camera", (0, 0), "UTC")
    if not re.match(r"(?i)(https?|rtsps?)://[^/?#]", link) or re.search(r"[\s{}]", link):
        raise ValueError(
            "a recorder's address starts with https://, http:// or rtsp://, and has no spaces "
            "and no braces but those around its fields"
        )
    if re.search(r"(?i)^[^/]*//[^/?#]*@|[?&;](pass(word|wd)?|pwd|token)=", link):
        raise ValueError("every operator sees this address, so it must hold no login. Take it out")
    return template


RecorderTemplate = Annotated[str, Field(max_length=1000), AfterValidator(_check)]
