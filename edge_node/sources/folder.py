"""A folder of numbered pictures, as PETS and UCSD are published."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path

import numpy as np
from av.video import VideoFrame
from PIL import ExifTags, Image, ImageOps

from common.config.sources import Bound
from common.errors import InputError
from edge_node.images.frames import Frame, Picture
from edge_node.sources.frame_index import IndexedRecording, evenly_spaced, index_frames
from edge_node.sources.video import UnreadableError

DEFAULT_FPS = 7.0
_ASSUMED_RATE = (
    f"frame folders are read at {DEFAULT_FPS:g} frames a second. If the camera's rate is another, "
    "all speeds are wrong: give it with --fps."
)
PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp")
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP")
LITTER = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"})
_MAX_PIXELS = 64_000_000
_COLOUR_WIDTH_PX = 640
# Sizes are compared up front in this many headers, and in every frame that is decoded.
_HEADERS_CHECKED = 1000
# What Pillow's decoders raise on a damaged file.
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)
_LAST_NUMBER = re.compile(r"(?<=[0-9])(?:\.([0-9]+))?(?=[^0-9]*$)")
_CAMERA_NUMBER = re.compile(r"^(.*?(?:cam|camera|ch|channel|view)[ _-]?[0-9]+)(?=\D+[0-9])")
_UNIX_TIME = re.compile(r"\D*(1[0-9]{9})(?:\.?([0-9]{3}|[0-9]{6}|[0-9]{9})|\.([0-9]+))?\D*")


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts 2.jpg before 10.jpg."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name


def visible_entries(folder: Path) -> list[os.DirEntry[str]]:
    """A folder's entries, without what operating systems and archivers leave in it."""
    try:
        with os.scandir(folder) as entries:
            return [e for e in entries if not e.name.startswith(".") and e.name not in LITTER]
    except OSError as error:
        raise InputError(f"{folder} cannot be listed: {error.strerror}.") from None


def frame_files(folder: Path) -> list[str]:
    """The names of a folder's frames, in order."""
    names = [
        entry.name
        for entry in visible_entries(folder)
        if entry.name.lower().endswith(PICTURE_SUFFIXES) and not entry.is_dir()
    ]
    # Among numbered frames, a Folder.jpg or a mask.png is a stray.
    numbered = [name for name in names if re.search("[0-9]", name)]
    names = numbered if 2 * len(numbered) > len(names) else names
    # 1.25 comes before 1.3, unless a name such as 1.10 shows that these are two whole numbers.
    fractions = (found[1] for name in names if (found := _LAST_NUMBER.search(name)))
    if any(fraction and fraction != "0" and fraction.endswith("0") for fraction in fractions):
        return sorted(names, key=natural_order)
    return sorted(names, key=lambda name: natural_order(_LAST_NUMBER.sub(_padded, name, 1)))


def _padded(fraction: re.Match[str]) -> str:
    return f".{fraction[1] or '':0<20}"


def _main_series(folder: Path, names: list[str]) -> list[str]:
    """The frames without their marked copies, masks or thumbnails, which share their numbers."""
    series: dict[str, dict[tuple[str, ...], str]] = defaultdict(dict)
    for name in names:
        camera = found[1] if (found := _CAMERA_NUMBER.match(name.lower())) else ""
        rest = name.lower().removeprefix(camera)
        series[camera + re.sub("[0-9]+", "#", rest)][tuple(re.findall("[0-9]+", rest))] = name
    # ZoneMinder's captures are its frames. Elsewhere, a copy's name adds to the original's.
    main = min(series, key=lambda form: ("capture" not in form, -len(series[form]), len(form)))
    left_out: set[str] = set()
    for form, files in series.items():
        shared = sum(numbers in series[main] for numbers in files if numbers)
        stem, main_stem = form.rpartition(".")[0], main.rpartition(".")[0]
        if form == main or not (2 * shared > len(files) or "-capture" in main):
            continue
        derived = main_stem in stem or "capture" in main or 2 * len(files) < len(series[main])
        if not derived:
            one, other = (next(iter(each.values())) for each in (series[main], files))
            raise InputError(
                f"{folder} holds two series of frames, such as {one} and {other}.\n"
                "Keep each camera's frames in a folder of its own."
            )
        left_out.update(files.values())
    return [name for name in names if name not in left_out]


def _named_times_s(names: list[str]) -> list[float]:
    """Each frame's time, if all are named by their Unix time."""
    times_s = []
    for name in names:
        if not (found := _UNIX_TIME.fullmatch(name)):
            return []
        times_s.append(float(f"{found[1]}.{found[2] or found[3] or 0}"))
    return times_s


class FrameFolder(IndexedRecording):
    """A `Recording` in a folder of pictures."""

    def __init__(
        self, path: Path, fps: float | None = None, first: Bound = 0, last: Bound | None = None
    ) -> None:
        names = frame_files(path)
        self._names = names and _main_series(path, names)
        if len(self._names) < 2:
            raise UnreadableError(
                f"{path} holds {'only one frame' if self._names else 'no frames'}.\n"
                "A frame folder has numbered JPEG, PNG or TIFF pictures directly inside it."
            )
        named_s = _named_times_s(self._names)
        index = evenly_spaced(len(self._names), fps or DEFAULT_FPS)
        if named_s and not fps:
            index = index_frames(np.array(named_s) - named_s[0], DEFAULT_FPS)
            index = replace(index, has_timestamps=True)
        super().__init__(path, index, first, last)
        if others := len(names) - len(self._names):
            self.notes.append(
                f"{path}: the frames are the series of {self._names[0]}. "
                f"Other pictures ({others}) are left out."
            )
        self._rate_is_assumed = not (fps or named_s)
        self._reference: tuple[str, tuple[int, int]] | None = None
        self._check_headers()
        self.stamped_s = named_s[0] if named_s else _taken_s(path / self._names[0])

    def frames(
        self,
        from_s: float = 0.0,
        wants: Callable[[float], bool] | None = None,
        width_px: int | None = None,
    ) -> Iterator[Frame]:
        if self._rate_is_assumed and _ASSUMED_RATE not in self.notes:
            self.notes.append(_ASSUMED_RATE)
        after_cut = True
        for index in range(self._position_at(from_s), self._cut.stop):
            time_s = self.time_of(index)
            if wants and not wants(time_s):
                continue
            try:
                with self._open(index) as image:
                    luma = _decode(image, width_px)
            except _DAMAGE:
                self._damaged.add(index)
                continue
            yield Frame(time_s, luma, index, after_cut, key=True, colour=partial(self._rgb, index))
            after_cut = False
        if self.damaged == self.frame_count:
            raise self._unreadable()

    def colour_frames(self, from_s: float) -> Iterator[tuple[float, VideoFrame]]:
        for index in range(self._position_at(from_s), self._cut.stop):
            try:
                picture = self._rgb(index, (_COLOUR_WIDTH_PX, 1))
            except _DAMAGE:
                continue
            yield self.time_of(index), VideoFrame.from_ndarray(picture, format="rgb24")

    def _rgb(self, index: int, least_size: tuple[int, int]) -> Picture:
        with self._open(index) as image:
            image.draft("RGB", least_size)
            return np.asarray(_upright(image).convert("RGB"))

    def _check_headers(self) -> None:
        for index in self._cut[:: math.ceil(self.frame_count / _HEADERS_CHECKED)]:
            try:
                self._open(index).close()
            except _DAMAGE:
                self._damaged.add(index)
        if self._reference is None:
            raise self._unreadable()

    def _open(self, index: int) -> Image.Image:
        name = self._names[index]
        image = Image.open(self.path / name, formats=_FORMATS)
        # Given a name, Pillow maps a plain TIFF into memory, and garbles one that lies sideways.
        image.filename = ""
        width, height = image.size[::-1] if _is_sideways(image) else image.size
        self._reference = self._reference or (name, (width, height))
        other, size = self._reference
        if (width, height) != size:
            image.close()
            raise InputError(
                f"{self.path} holds frames of different sizes: {other} is {size[0]}×{size[1]}, "
                f"but {name} is {width}×{height}.\nKeep one camera's frames in each folder."
            )
        if width * height > _MAX_PIXELS:
            image.close()
            raise InputError(
                f"{self.path / name} is {width}×{height}, over the limit of "
                f"{_MAX_PIXELS // 10**6} megapixels. Scale the frames down."
            )
        return image

    def _unreadable(self) -> InputError:
        return UnreadableError(
            f"none of the frames in {self.path} can be read.\n"
            "Check that they are whole JPEG, PNG or TIFF files, and that you may read them."
        )


def _decode(image: Image.Image, width_px: int | None) -> Picture:
    # A JPEG decoder can skip the colours, and halve the size up to three times almost for free.
    # The margin leaves the later scaling enough pixels to average.
    if width_px:
        least = math.ceil(1.5 * width_px)
        image.draft("L", (1, least) if _is_sideways(image) else (least, 1))
    else:
        image.draft("L", None)
    image = _upright(image)
    return np.asarray(image if image.mode == "L" else image.convert("L"))


def _is_sideways(image: Image.Image) -> bool:
    return image.format == "JPEG" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)


def _taken_s(path: Path) -> float | None:
    """When a picture's EXIF data say that it was taken, in seconds since 1970."""
    with suppress(*_DAMAGE, KeyError, TypeError), Image.open(path, formats=["JPEG"]) as image:
        taken = image.getexif().get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal]
        return datetime.strptime(taken, "%Y:%m:%d %H:%M:%S").astimezone().timestamp()
    return None


def _upright(image: Image.Image) -> Image.Image:
    """The picture turned as its EXIF data say, in eight bits."""
    ImageOps.exif_transpose(image, in_place=True)
    # Pillow's own conversion would clip 16-bit grey levels to white.
    if image.mode.startswith("I;16"):
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image
