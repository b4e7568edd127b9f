"""Reading boxes and ids from MOTChallenge text, CAVIAR XML and ViPER XML, gzipped or not."""

import csv
import gzip
import io
import re
import zlib
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import iterparse
from numpy.typing import NDArray

from common.errors import InputError

MAX_BYTES = 256 * 1024 * 1024
MAX_BOXES = 10_000_000
MAX_FRAME = 100_000_000
MAX_PIXEL = 60_000
_LEAST_SIDE = 1e-6
XML_FPS = 25.0
"""CAVIAR files state no rate, and ViPER's is a factor on a rate that it does not state."""

_XML_SUFFIXES = (".xml", ".xgtf")
_TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
_HEAD_BYTES = 16 * 1024
_MAX_DEPTH = 32
_MAX_TITLE_LINES = 20
_MOT_COLUMNS = "frame,id,left,top,width,height"
_MAX_LINE_LENGTH = 100_000

# Each tuple lists a column's names from the most to the least definite.
_NUMBER = r"(id|idx|index|no|nr|num|number)?"
_FRAME_NAMES = (rf"frames?{_NUMBER}", r"fr|f")
_ID_NAMES = (
    rf"(track(er|let|ing)?|identity){_NUMBER}",
    rf"(obj(ect)?|target|person|ped(estrian)?){_NUMBER}",
    r"id",
    r"(?!frame|image|img|class|cls|cat|label|type|cam|video|seq|scene|det|row|val).*id",
)
_BOX = r"(b+(ox)?|boundingbox|rect)"
_AXES = (("x", "left", "right", "w|width"), ("y", "top", "bottom", "h|height"))


@dataclass(frozen=True, slots=True)
class Tracks:
    """A file's boxes, in the order of frame and then id, with one box for each such pair."""

    frames: NDArray[np.int64]
    """Positions from 0."""
    ids: NDArray[np.int64]
    boxes: NDArray[np.float64]
    """Shape (boxes, 4): left, top, width and height in pixels."""
    first_frame: int
    frame_count: int
    """One more than the last frame."""
    fps: float | None
    """The rate that goes with the format, if one does."""


def holds_tracks(path: Path) -> bool:
    """Whether a file is meant to hold tracks, by its name and start. It may still be damaged."""
    if not _has_suffix(path, _XML_SUFFIXES + _TEXT_SUFFIXES) or not path.is_file():
        return False
    try:
        head = _read_bytes(path, _HEAD_BYTES)
    except InputError:
        return True
    text = head.decode("utf-8-sig", "ignore").replace("\0", "")
    if not text.strip():
        return True
    if _has_suffix(path, _XML_SUFFIXES):
        return re.search(r"<(\w+:)?(dataset|viper|!DOCTYPE)", text) is not None
    return any(map(_is_mot_line, text.splitlines()[: 2 * _MAX_TITLE_LINES]))


def read_tracks(path: Path) -> Tracks:
    read = _read_xml if _has_suffix(path, _XML_SUFFIXES) else _read_mot
    return read(path, _read_all(path))


def xml_elements(path: Path, *names: str) -> Iterator[Element]:
    """The elements of these names, each complete, with no namespaces in any tag."""
    return _elements(path, _read_all(path), names)


def _has_suffix(path: Path, suffixes: tuple[str, ...]) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(suffixes)


def _read_all(path: Path) -> bytes:
    data = _read_bytes(path, MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} holds over {MAX_BYTES >> 20} MB. Split it into shorter takes.")
    return data


def _read_bytes(path: Path, most: int) -> bytes:
    if not path.is_file():
        raise InputError(f"There is no file of tracks {path}.")
    with path.open("rb") as file:
        # Browsers unpack a download and keep its name, so the content decides.
        packed = file.peek(2)[:2] == b"\x1f\x8b"
        try:
            return (gzip.GzipFile(fileobj=file) if packed else file).read(most)
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise InputError(f"{path} is a damaged gzip file. Copy it again.") from None


def _elements(path: Path, data: bytes, names: tuple[str, ...]) -> Iterator[Element]:
    depth = 0
    try:
        for event, element in iterparse(io.BytesIO(data.lstrip()), ("start", "end")):
            depth += 1 if event == "start" else -1
            if depth > _MAX_DEPTH:
                raise InputError(f"{path} is nested too deeply to be CAVIAR or ViPER XML.")
            if event == "end":
                element.tag = element.tag.rpartition("}")[2]
                if element.tag in names:
                    yield element
                    element.clear()
    except DefusedXmlException:
        raise InputError(
            f"{path} declares XML entities, which are not read. Remove its DOCTYPE."
        ) from None
    except (ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path} is damaged XML: {error}. Copy or export it again.") from None


class _Rows:
    """Boxes as they are read: first and last frame, id, left, top, width and height."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._numbers = array("d")
        self._ids: dict[object, int] = {}
        self._count = 0

    def __bool__(self) -> bool:
        return self._count > 0

    def add(self, first: int, last: int, identity: object, box: list[float]) -> None:
        if not 0 <= first <= last < MAX_FRAME:
            raise ValueError("the frame number is out of range")
        if not all(abs(number) <= MAX_PIXEL for number in box):
            raise ValueError(f"the box is not within {MAX_PIXEL} pixels")
        if min(box[2:]) < 0:
            raise ValueError("the box has a negative width or height")
        self._count += last - first + 1
        if self._count > MAX_BOXES:
            raise InputError(
                f"{self._path} holds over {MAX_BOXES:,} boxes. Split it into shorter takes."
            )
        self._numbers.extend((first, last, self._ids.setdefault(identity, len(self._ids)), *box))

    def tracks(
        self, listed: range, fps: float | None, may_overlap: bool, origin: int = 0
    ) -> Tracks:
        """`listed` are the take's frames, with boxes or not. The file counts from `origin`."""
        rows = np.frombuffer(self._numbers).reshape(-1, 7)
        first, last, ids = rows[:, :3].astype(np.int64).T
        lengths = last - first + 1
        row = np.repeat(np.arange(len(rows)), lengths)
        frames = first[row] + np.arange(len(row)) - (np.cumsum(lengths) - lengths)[row]
        # Numbered by name, so that the order of the lines changes nothing.
        names = [str(name) for name in self._ids]
        ids = np.argsort(np.argsort(names))[ids[row]]
        order = np.lexsort((ids, frames))
        frames, ids, boxes = frames[order], ids[order], rows[row[order], 3:]
        repeated = (np.diff(frames) == 0) & (np.diff(ids) == 0)
        clashes = np.flatnonzero(repeated & np.diff(boxes, axis=0).any(axis=1))
        if len(clashes) and not may_overlap:
            raise InputError(
                f"{self._path} gives id {sorted(names)[ids[clashes[0]]]} two boxes in frame "
                f"{frames[clashes[0]]}. Give each recording a file of its own."
            )
        frames -= origin
        # A box with no area is how some tools write "not visible".
        keep = np.append(~repeated, True)[: len(frames)] & (boxes[:, 2:] > _LEAST_SIDE).all(axis=1)
        first_frame = listed.start if listed else int(frames[0])
        frame_count = max(listed.stop, int(frames.max(initial=-1)) + 1)
        return Tracks(frames[keep], ids[keep], boxes[keep], first_frame, frame_count, fps)


def _read_xml(path: Path, data: bytes) -> Tracks:
    rows, frame_count, known = _Rows(path), 0, False
    waiting: list[tuple[str, list[float]]] = []
    place = ""
    try:
        for position, element in enumerate(_elements(path, data, ("object", "frame", "viper"))):
            place = f"{element.tag} {element.get('id') or element.get('number') or ''}"
            known = known or element.tag == "viper"
            if element.tag == "frame":
                frame = int(element.attrib["number"])
                if not 0 <= frame < MAX_FRAME:
                    raise ValueError("the frame number is out of range")
                frame_count, known = max(frame_count, frame + 1), True
                for identity, box in waiting:
                    rows.add(frame, frame, identity, box)
                waiting.clear()
            elif (centred := element.find("box")) is not None:
                x, y, width, height = (float(centred.attrib[key]) for key in ("xc", "yc", "w", "h"))
                box = [x - width / 2, y - height / 2, width, height]
                waiting.append((element.attrib["id"], box))
            else:
                # Ids repeat within a file, but an object is always one element.
                _add_viper_object(element, position, rows)
    except (KeyError, ValueError) as error:
        fault = f"the attribute {error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{path}, {place}: {fault}. Correct it, or export it again.") from None
    if not known:
        raise InputError(
            f"{path} is neither CAVIAR nor ViPER XML. Export the tracks as MOTChallenge text "
            f"({_MOT_COLUMNS})."
        )
    if not frame_count and not rows:
        raise InputError(f"{path} holds no boxes. Leave it out.")
    # ViPER lists no frames, and BEHAVE's numbers run on from file to file.
    return rows.tracks(range(frame_count), XML_FPS, may_overlap=True)


def _add_viper_object(element: Element, identity: int, rows: _Rows) -> None:
    for bbox in element.iter("bbox"):
        box = [float(bbox.attrib[key]) for key in ("x", "y", "width", "height")]
        # An object's own span is often wrong, so it serves only a box that has none.
        for span in (bbox.get("framespan") or element.attrib["framespan"]).split():
            first, _, last = span.rstrip(",").partition(":")
            rows.add(int(first), int(last or first), identity, box)


@dataclass(frozen=True, slots=True)
class _Axis:
    """The two columns that place a box along x or y."""

    first: int
    second: int
    form: Literal["start, size", "start, end", "centre, size"] = "start, size"

    def start_and_size(self, cells: list[str]) -> tuple[float, float]:
        first, second = _number(cells[self.first]), _number(cells[self.second])
        if self.form == "start, end":
            return first, second - first
        return (first - second / 2 if self.form == "centre, size" else first), second


@dataclass(frozen=True, slots=True)
class _Columns:
    """Where a line of text has its frame, id and box. The defaults are MOTChallenge's."""

    frame: int = 0
    identity: int = 1
    x: _Axis = _Axis(2, 4)
    y: _Axis = _Axis(3, 5)

    def read(self, cells: list[str]) -> tuple[int, int, list[float]]:
        try:
            (left, width), (top, height) = (
                self.x.start_and_size(cells),
                self.y.start_and_size(cells),
            )
            frame, identity = _number(cells[self.frame]), _number(cells[self.identity])
        except IndexError:
            raise ValueError(f"it has {len(cells)} columns") from None
        if not (frame.is_integer() and identity.is_integer()):
            raise ValueError("the frame and the id are not whole numbers")
        if identity < 0:
            raise ValueError("a negative id marks a detection that no tracker has followed")
        return int(frame), int(identity), [left, top, width, height]


def _read_mot(path: Path, data: bytes) -> Tracks:
    if max(data.count(b"\n"), data.count(b"\r")) > MAX_BOXES + _MAX_TITLE_LINES:
        raise InputError(f"{path} holds over {MAX_BOXES:,} lines. Split it into shorter takes.")
    rows, columns, header, titles, origin = _Rows(path), _Columns(), None, 0, 1
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", errors="replace")
    for number, line in enumerate(lines, 1):
        try:
            if len(line) > _MAX_LINE_LENGTH:
                raise ValueError(f"it is over {_MAX_LINE_LENGTH:,} characters long")
            if line.isspace() or not any(cells := _cells(line)) or cells == header:
                continue
            is_comment = cells[0].startswith("#")
            if not rows and titles < _MAX_TITLE_LINES and sum(map(_is_number, cells)) < 4:
                titles += not is_comment
                # NumPy writes the header as a comment.
                if number <= 2 * _MAX_TITLE_LINES or not is_comment:
                    named = _named_columns(_cells(line.lstrip("# ")), strict=not is_comment)
                    columns, header = (named, cells) if named else (columns, header)
            elif not is_comment:
                frame, identity, box = columns.read(cells)
                rows.add(frame, frame, identity, box)
                # MOTChallenge counts from 1, and many trackers count from 0.
                origin = min(origin, frame)
        except (ValueError, csv.Error) as error:
            raise InputError(
                f"{path}, line {number}: {error}. Expected UTF-8 MOTChallenge text: {_MOT_COLUMNS}."
            ) from None
    if not rows:
        raise InputError(
            f"{path} holds no boxes. Expected UTF-8 MOTChallenge text: {_MOT_COLUMNS}."
        )
    return rows.tracks(range(1), None, may_overlap=False, origin=origin)


def _is_mot_line(line: str) -> bool:
    cells = _cells(line)
    try:
        return sum(map(_is_number, cells)) >= 5 or _named_columns(cells) is not None
    except ValueError:
        return False


def _cells(line: str) -> list[str]:
    separator = next((mark for mark in ";\t|," if line.strip().count(mark) >= 5), None)
    if separator is None:
        return line.replace(",", " ").split()
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        raise ValueError(f"{cell[:20]!r} is not a number") from None


def _is_number(cell: str) -> bool:
    return re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?", cell, re.IGNORECASE) is not None


def _named_columns(cells: list[str], *, strict: bool = True) -> _Columns | None:
    """Where a header puts the columns. None for a line that is no header.

    If `strict`, a header that names only some is refused, as their order would be a guess.
    """
    names = [re.sub(r"\([^()]*\)|\[[^][]*]|px$|[^a-z0-9]", "", cell.lower()) for cell in cells]

    def find(*patterns: str) -> int | None:
        for pattern in patterns:
            found = [at for at, name in enumerate(names) if re.fullmatch(pattern, name[:40])]
            if len(found) > 1 and strict and len(cells) >= 6:
                both = " and ".join(repr(cells[at][:40]) for at in found[:2])
                raise ValueError(f"the columns {both} could mean the same. Rename or remove one")
            if len(found) == 1:
                return found[0]
        return None

    def axis(x: str, low: str, high: str, extent: str) -> _Axis | None:
        # Corners are numbered 1 and 2, or 0 and 1.
        first, last = "01" if find(rf"{_BOX}?{x}0") is not None else "12"
        start = find(rf"{_BOX}?({low}|{x}({low}|min|tl|topleft|{first})|(min|tl|topleft){x})")
        end = find(rf"{_BOX}?({high}|{x}({high}|max|br|{last})|(max|br|bottomright){x})")
        centre = find(rf"{_BOX}?({x}(c|center|centre|mid)|(c|center|centre|mid){x})")
        size = find(rf"{_BOX}({extent})", extent)
        if start is None and centre is not None and size is not None:
            return _Axis(centre, size, "centre, size")
        # A bare x is the last resort: MOTChallenge has it for a place in the world.
        if start is None and (start := find(rf"{_BOX}{x}", x)) is None:
            return None
        if end is not None:
            return _Axis(start, end, "start, end")
        return None if size is None else _Axis(start, size)

    frame, identity = find(*_FRAME_NAMES), find(*_ID_NAMES)
    x, y = (axis(*words) for words in _AXES)
    if frame is not None and identity is not None and x and y:
        return _Columns(frame, identity, x, y)
    misplaced = frame not in (None, 0) or identity not in (None, 1)
    is_partial = x or y or find("x") is not None or (misplaced and None not in (frame, identity))
    if strict and is_partial and len(cells) >= 4:
        raise ValueError("the header does not name all six columns")
    return None
