"""A data set: normal takes to train on, and labelled takes to test on."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from common.errors import InputError
from common.text import listed, printable
from edge_node.sources.folder import visible_entries
from edge_node.sources.recordings import entry_name, view_entries
from viewfuse.evaluation.labels import Label, read_labels, read_ucsd_labels
from viewfuse.evaluation.measures import Span
from viewfuse.offline.progress import Progress
from viewfuse.offline.takes import Take, note_unused_fps, open_takes
from viewfuse.offline.tracks.view import holds_tracks

_LAYOUT = "A data set holds train/ (normal takes), test/ and labels.csv."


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
