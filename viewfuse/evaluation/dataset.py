"""A data set: normal takes to train on, and labelled takes to test on.

Labels come from `labels.csv` as spreadsheets save it, or from UCSD's MATLAB file.
"""

import csv
import difflib
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from common.errors import InputError
from common.text import listed, printable
from edge_node.sources.folder import visible_entries
from edge_node.sources.recordings import entry_name, view_entries
from viewfuse.offline.progress import Progress
from viewfuse.offline.takes import Take, note_unused_fps, open_takes
from viewfuse.offline.tracks.files import holds_tracks

MAX_BYTES = 8 << 20
MAX_COLUMNS = 16_384
"""As many as a spreadsheet can save."""
_HEADER_WITHIN_ROWS = 100
_COLUMNS = {
    "take": ("take",),
    "first_frame": ("firstframe", "first", "startframe"),
    "last_frame": ("lastframe", "last", "endframe"),
}
_WHOLE = re.compile(r"\+?([0-9]{1,12})(?:[.,]0*)?")
_SCIENTIFIC = re.compile(r"[0-9](?:[.,][0-9]+)?[eE]\+?0?[0-9]")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([.,' ’])[0-9]{3}(?:\1[0-9]{3}){0,3}(?:(?!\1)[.,]0+)?")


@dataclass(frozen=True, slots=True)
class Label:
    """One row of a labels file."""

    take: str
    frames: tuple[int, int] | None
    """The first and last abnormal frame, from 0. None means that the take is normal."""
    place: str
    """The file and line, for messages."""


def read_labels(path: Path) -> list[Label]:
    text = _read(path)
    for separator in ",;\t|":
        rows = _rows(text, separator, path)
        for line, row in rows:
            if columns := _columns(row, f"{path}, line {line}"):
                titles = _pick(row, columns)
                return [
                    _label(picked, separator, f"{path}, line {number}")
                    for number, cells in rows
                    if (picked := _pick(cells, columns)) != titles and _is_data(cells[0], picked)
                ]
            if line > _HEADER_WITHIN_ROWS:
                break
    raise InputError(
        f"{path} has no header row that reads take,first_frame,last_frame.\n"
        "Put that row above the labels, and save the file as CSV in UTF-8."
    )


def read_ucsd_labels(path: Path, takes: Sequence[str]) -> list[Label]:
    """One line a take, in order, such as `gt_frame = [5:90, 140:200]`, counted from 1."""
    lines = [
        (number, found[1])
        for number, line in enumerate(_read(path).splitlines(), start=1)
        if (found := re.search(r"gt_frame\s*=\s*\[([\d\s:,;]*)\]", line.partition("%")[0]))
    ]
    labels = []
    for take in takes:
        # By number, not by position: a take that was removed must not shift the others' labels.
        digits = re.search(r"[0-9]+$", take)
        if not digits or not 1 <= int(digits[0]) <= len(lines):
            raise InputError(
                f'{path} labels Test001 to Test{len(lines):03}, which leaves out take "{take}".\n'
                "Remove that take, or write a labels.csv."
            )
        number, ranges = lines[int(digits[0]) - 1]
        for first, last in re.findall(r"(\d{1,12})(?:\s*:\s*(\d{1,12}))?", ranges):
            frames = int(first) - 1, int(last or first) - 1
            labels.append(Label(take, frames, f"{path}, line {number}"))
    return labels


def _read(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 20} MB. Label spans, not single frames.")
    return path.read_text(encoding="utf-8-sig", errors="replace")


def _rows(text: str, separator: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            if len(row) > MAX_COLUMNS:
                raise InputError(
                    f"{path}, line {line}, has over {MAX_COLUMNS:,} columns. Delete those that "
                    "are not needed."
                )
            if any(row):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}, is not CSV: {error}.") from None


def _columns(row: Sequence[str], place: str) -> list[int] | None:
    """Where the three columns are, if this row is the header."""
    titles = [cell and re.sub(r"\([^()]*\)|[^a-z]", "", cell.lower()) for cell in row]
    found = {
        column: next(
            ([i for i, title in enumerate(titles) if title == n] for n in names if n in titles), []
        )
        for column, names in _COLUMNS.items()
    }
    if not all(found.values()):
        return None
    for column, places in found.items():
        if len(places) > 1:
            raise InputError(f"{place} has two columns called {column}. Remove or rename one.")
    return [places[0] for places in found.values()]


def _pick(cells: Sequence[str], columns: Sequence[int]) -> list[str]:
    """A row's take, first frame and last frame."""
    return [" ".join(cells[i].split()) if i < len(cells) else "" for i in columns]


def _is_data(first_cell: str, picked: Sequence[str]) -> bool:
    is_comment = first_cell.lstrip().startswith("#") and not all(map(_WHOLE.fullmatch, picked[1:]))
    return any(picked) and not is_comment


def _label(picked: Sequence[str], separator: str, place: str) -> Label:
    take, first, last = picked
    if not take:
        raise InputError(f"{place} names no take. Write the take's name in every row.")
    if not first and not last:
        return Label(take, None, place)
    frames = _frame(first, separator, place), _frame(last, separator, place)
    if frames[1] < frames[0]:
        raise InputError(f"{place} ends at frame {last}, before it starts at {first}. Swap them.")
    return Label(take, frames, place)


def _frame(cell: str, separator: str, place: str) -> int:
    cell = unicodedata.normalize("NFKC", cell)
    if _SCIENTIFIC.fullmatch(cell) and (number := float(cell.replace(",", "."))).is_integer():
        return int(number)
    whole, grouped = _WHOLE.fullmatch(cell), _GROUPED.fullmatch(cell)
    if whole and grouped:
        # Commas separate cells only where the decimal mark is a point.
        if separator != ",":
            raise InputError(
                f'{place}: "{cell}" could be {whole[1]} or {whole[1]}000. '
                "Write it with digits alone."
            )
        whole, grouped = (whole, None) if "." in cell else (None, grouped)
    if whole:
        return int(whole[1])
    if grouped and not (separator == "," and grouped[1] == "."):
        return int(re.split(r"[.,]", cell.replace(grouped[1], ""))[0])
    shown = f'"{printable(cell[:40])}"' if cell else "an empty cell"
    raise InputError(
        f"{place}: {shown} is no frame number.\n"
        "Give first_frame and last_frame as whole numbers, counted from 0."
    )


_LAYOUT = "A data set holds train/ (normal takes), test/ and labels.csv."


@dataclass(frozen=True, slots=True)
class Span:
    """A stretch that is labelled abnormal, both ends included."""

    first_frame: int
    last_frame: int
    start_s: float
    end_s: float


@dataclass(frozen=True, slots=True)
class Dataset:
    """A data set's opened training and test takes, with the labels of the test takes."""

    name: str
    train: Sequence[Take]
    test: Sequence[Take]
    spans: Mapping[str, Sequence[Span]]
    """For every test take, in order and not overlapping."""
    labels_path: Path


def open_dataset(
    folder: Path,
    fps: float | None,
    views: Sequence[str] | None,
    progress: Progress,
    join: bool | None = None,
) -> Dataset:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. {_LAYOUT}")
    train_folder, test_folder = (_split(folder, name) for name in ("train", "test"))
    labels_path = _child(folder, "labels.csv") or _ucsd_labels(folder, test_folder)
    if labels_path is None or not labels_path.is_file():
        raise InputError(
            f"{folder} has no labels.csv.\nWrite one with the header take,first_frame,last_frame "
            "and a row for each abnormal span in test/."
        )
    train, test = (
        open_takes(_takes_in(split), fps=fps, views=views, join=join, progress=progress)
        for split in (train_folder, test_folder)
    )
    note_unused_fps([*train, *test], fps, progress)
    if labels_path.suffix.lower() == ".m":
        labels = read_ucsd_labels(labels_path, [take.name for take in test])
    else:
        labels = read_labels(labels_path)
    spans = _spans(labels, test)
    _require_both_classes(labels_path, test, spans)
    return Dataset(printable(entry_name(folder)), train, test, spans, labels_path)


def make_span(take: Take, first: int, last: int) -> Span:
    return Span(first, last, take.time_of(first), take.time_of(last))


def _child(folder: Path, name: str) -> Path | None:
    found = sorted(entry.name for entry in visible_entries(folder) if entry.name.lower() == name)
    return folder / found[-1] if found else None


def _split(folder: Path, name: str) -> Path:
    if (split := _child(folder, name)) and split.is_dir():
        return split
    inside = sorted(
        entry.path
        for entry in visible_entries(folder)
        if entry.is_dir() and any(Path(entry.path, n).is_dir() for n in ("train", "Train"))
    )
    hint = f"\nGive one of the data sets inside it: {listed(inside)}." if inside else ""
    raise InputError(f"{folder} has no {name}/ folder. {_LAYOUT}{hint}")


def _ucsd_labels(*folders: Path) -> Path | None:
    names = (Path(entry.path) for folder in folders for entry in visible_entries(folder))
    return min((path for path in names if path.suffix.lower() == ".m"), default=None)


def _takes_in(split: Path) -> list[Path]:
    entries = view_entries(split, holds_tracks)
    # UCSD keeps the masks of Test001 beside it, in Test001_gt.
    takes = [path for path in entries if not (path.is_dir() and path.name.endswith("_gt"))]
    if not takes:
        raise InputError(
            f"{split} holds no takes.\nPut each take in it as a video file, a frame folder, or "
            "a folder with one of these for each view."
        )
    return takes


def _spans(labels: Sequence[Label], takes: Sequence[Take]) -> dict[str, list[Span]]:
    by_name = {take.name: take for take in takes}
    by_spelling = defaultdict(list)
    for take in takes:
        by_spelling[_spelling(take.name)].append(take)
    ranges: dict[str, list[tuple[int, int]]] = {take.name: [] for take in takes}
    for label in labels:
        take = by_name.get(label.take) or _respelled(label, by_spelling)
        if label.frames is None:
            continue
        (first, last), frames = label.frames, take.frames
        if last > frames[-1] or last < frames[0]:
            hint = "Frames are counted from 0, not 1." if last == frames.stop else "Correct it."
            raise InputError(
                f"{label.place} labels frames {first} to {last}, "
                f"{'past the end' if last > frames[-1] else 'before the start'} of take "
                f'"{take.name}", which has frames {frames[0]} to {frames[-1]}.\n{hint}'
            )
        ranges[take.name].append((max(first, frames[0]), last))
    return {
        name: [make_span(by_name[name], *frames) for frames in _merged(found)]
        for name, found in ranges.items()
    }


def _spelling(name: str) -> str:
    """A name without the differences that spreadsheets and typing introduce."""
    plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).lstrip("'")
    return re.sub(r"^0+(?=[0-9]+$)", "", plain)


def _respelled(label: Label, takes: Mapping[str, Sequence[Take]]) -> Take:
    file_name = label.take.replace("\\", "/").rstrip("/").rpartition("/")[2]
    for name in (label.take, file_name, file_name.rpartition(".")[0]):
        found = takes.get(_spelling(name), ())
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(
                f'{label.place}: "{label.take}" could be {listed(take.name for take in found)}. '
                "Write the name exactly."
            )
    names = [take.name for group in takes.values() for take in group]
    near = difflib.get_close_matches(label.take[:200], names, n=1)
    raise InputError(
        f'{label.place} labels take "{printable(label.take[:80])}", which is not in test/.\n'
        + (f'The nearest is "{near[0]}".' if near else f"The takes there are {listed(names)}.")
    )


def _merged(ranges: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if merged and first <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(last, merged[-1][1])
        else:
            merged.append((first, last))
    return merged


def _require_both_classes(
    path: Path, takes: Sequence[Take], spans: Mapping[str, Sequence[Span]]
) -> None:
    abnormal = sum(s.last_frame - s.first_frame + 1 for found in spans.values() for s in found)
    if abnormal == 0:
        raise InputError(
            f"the test set has only one class: {path} labels no frame as abnormal.\n"
            "Label a span. To count false events on normal footage, use `viewfuse scan`."
        )
    if abnormal == sum(len(take.frames) for take in takes):
        raise InputError(
            f"the test set has only one class: {path} labels every frame as abnormal.\n"
            "Add some normal footage to test/."
        )
