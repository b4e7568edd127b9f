"""An edge that answers with a real picture, and events whose reason the test chooses."""

import io
import time
from dataclasses import replace
from functools import partial

from PIL import Image

from fusion_server.domain.events import Event
from fusion_server.domain.frames import Cause
from tests.support.stored import made_up_evidence, pieces

BLUE = 20, 60, 200


def blue_picture(request):
    if request.kind == "clip":
        return made_up_evidence(request)
    Image.new("RGB", (640, 480), BLUE).save(jpeg := io.BytesIO(), "JPEG")
    return pieces(request, jpeg.getvalue())


def is_marked_blue(jpeg):
    """Whether it is that picture, with a red box around its middle."""
    picture = Image.open(io.BytesIO(jpeg))
    (red, _, blue), inside = picture.getpixel((320, 120)), picture.getpixel((320, 240))
    return red > blue + 50 and max(abs(a - b) for a, b in zip(inside, BLUE, strict=True)) < 8


def open_event(service, scene, reason="speed"):
    """Raise an event that stays open. Returns the function that closes it."""
    start_s, causes = time.time() - 1, (Cause("north", reason, (0.25, 0.25, 0.75, 0.75)),)
    event = Event(start_s, start_s + 0.2, start_s + 1, 1.7, start_s + 0.5, causes, ("crowd",))
    handle = partial(service.observers[0].on_event, service.scenes[scene])
    service.call(partial(handle, event))
    return partial(service.call, partial(handle, replace(event, closed=True)))
