"""Reading labels: `labels.csv` as spreadsheets save it, and UCSD's MATLAB file."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from common.errors import InputError
from common.text import printable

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
