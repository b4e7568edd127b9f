"""The labels of CAVIAR and BEHAVE, and how their tracks are cut into windows and folds."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from common.errors import InputError
from viewfuse.offline.tracks.files import XML_FPS, Tracks, read_tracks, xml_elements

Flags = NDArray[np.bool_]

FPS = XML_FPS
WINDOW_FRAMES = 100
_MARGIN_FRAMES = 50
_CAVIAR_FOLDS = 7
_FEWEST_SEQUENCES = 4
# The project's other set was filmed in a shopping centre, and has no incidents.
_LOBBY = re.compile(r"(Browse|Fight|LeftB|Meet|Rest|Split|Walk\d).*")
_UNLABELLED_BAG = "LeftBag_BehindChair"
_BEHAVE_KINDS = {"fight": "fight", "chase": "chase", "runtogether": "running"}


@dataclass(frozen=True, slots=True)
class Window:
    """A window of `WINDOW_FRAMES` frames, with its label."""

    first: int
    kind: str | None
    """The behaviour that fills most of an abnormal window. None for a normal one."""
    idling: bool = False
    """Normal, but someone in it stands, sits or browses."""


@dataclass(frozen=True, slots=True)
class LabelledSequence:
    """One sequence's tracks, labelled windows and cross-validation fold."""

    name: str
    tracks: Tracks
    windows: tuple[Window, ...]
    fold: int


def caviar(folder: Path) -> list[LabelledSequence]:
    """The lobby sequences found under a folder. Of several labellings, the first by name."""
    found: dict[str, Path] = {}
    for path in _xml_files(folder):
        for dataset in xml_elements(path, "dataset"):
            name = dataset.get("name", "")
            if _LOBBY.fullmatch(name) and name != _UNLABELLED_BAG:
                found.setdefault(name, path)
    _need_enough(len(found), folder, "the CAVIAR lobby set's ground truth, such as wk1gt.xml")
    sequences = []
    for position, (name, path) in enumerate(sorted(found.items())):
        tracks = read_tracks(path)
        kinds, unclear, idling = _caviar_labels(path, tracks.frame_count)
        windows = tuple(
            Window(window.first, window.kind, not window.kind and any(_within(idling, window)))
            for window in _windows(tracks, kinds)
            if window.kind or not _within(unclear, window).any()
        )
        sequences.append(LabelledSequence(name, tracks, windows, position % _CAVIAR_FOLDS))
    return sequences


def behave(folder: Path) -> list[LabelledSequence]:
    """The files under a folder that the markup covers, each a fold of its own."""
    paths = _xml_files(folder)
    markup = _read_markup(folder)
    found: dict[int, tuple[str, Tracks]] = {}
    for path in paths:
        if any(True for _ in xml_elements(path, "viper")):
            tracks = read_tracks(path)
            found.setdefault(tracks.first_frame, (path.name, tracks))
    sequences: list[LabelledSequence] = []
    for _, (name, tracks) in sorted(found.items()):
        covered = np.zeros(tracks.frame_count, bool)
        kinds = {kind: covered.copy() for kind in _BEHAVE_KINDS.values()}
        for first, last, label in markup:
            covered[first : last + 1] = True
            if label in _BEHAVE_KINDS:
                kinds[_BEHAVE_KINDS[label]][first : last + 1] = True
        windows = tuple(
            window
            for window in _windows(tracks, kinds)
            if window.kind or _within(covered, window).mean() >= 0.5
        )
        if windows:
            sequences.append(
                LabelledSequence(name.partition(".")[0], tracks, windows, len(sequences))
            )
    _need_enough(len(sequences), folder, "BEHAVE's boxes, such as 1-11200.xml")
    return sequences


def _windows(tracks: Tracks, kinds: Mapping[str, Flags]) -> list[Window]:
    has_boxes = np.bincount(tracks.frames, minlength=tracks.frame_count) > 0
    abnormal = np.any(list(kinds.values()), axis=0)
    windows = []
    for first in range(tracks.first_frame, tracks.frame_count - WINDOW_FRAMES + 1, WINDOW_FRAMES):
        frames = slice(first, first + WINDOW_FRAMES)
        if has_boxes[frames].mean() < 0.5:
            continue
        if abnormal[frames].mean() >= 0.5:
            counts = {kind: int(flags[frames].sum()) for kind, flags in kinds.items()}
            windows.append(Window(first, max(counts, key=counts.__getitem__)))
        elif not abnormal[max(0, first - _MARGIN_FRAMES) : frames.stop + _MARGIN_FRAMES].any():
            windows.append(Window(first, None))
    return windows


def _within(flags: Flags, window: Window) -> Flags:
    return flags[window.first : window.first + WINDOW_FRAMES]


def _caviar_labels(path: Path, frame_count: int) -> tuple[dict[str, Flags], Flags, Flags]:
    """Which frames show each abnormal kind, which lead up to one or follow it, and which idle."""
    fight, fall, bag, unclear, idling = np.zeros((5, frame_count), bool)
    for element in xml_elements(path, "frame"):
        frame = int(element.attrib["number"])
        for thing in (*element.iter("object"), *element.iter("group")):
            role, context, situation = (
                (thing.findtext(f"hypothesislist/hypothesis/{name}") or "").strip()
                for name in ("role", "context", "situation")
            )
            fight[frame] |= thing.tag == "group" and situation == "fighting"
            fall[frame] |= context == "drop down" and situation == "inactive"
            bag[frame] |= role == "leaving object"
            unclear[frame] |= context in ("fighting", "drop down")
            idling[frame] |= situation in ("inactive", "browsing")
    return {"fight": fight, "fall": fall, "left bag": bag}, unclear, idling


def _read_markup(folder: Path) -> list[tuple[int, int, str]]:
    paths = sorted(path for path in folder.rglob("*") if path.name.lower() == "markup.txt")
    if not paths:
        raise InputError(f"There is no markup.txt under {folder}. Download it with BEHAVE's boxes.")
    text = paths[0].read_text("utf-8-sig", errors="replace")
    rows = re.findall(r";\s*(\d+)\s*;\s*(\d+)\s*;\s*([A-Za-z]+)", text)
    if not rows:
        raise InputError(f"{paths[0]} has no line like `[0,1] ;2 ;1251 ;InGroup`. Copy it again.")
    return [(int(first), int(last), label.lower()) for first, last, label in rows]


def _xml_files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}. Name the folder of your download.")
    return sorted(
        path
        for path in folder.rglob("[!.]*")
        if path.name.lower().endswith((".xml", ".xml.gz")) and path.is_file()
    )


def _need_enough(count: int, folder: Path, what: str) -> None:
    if count < _FEWEST_SEQUENCES:
        raise InputError(
            f"The folds need at least {_FEWEST_SEQUENCES} sequences, and {folder} holds {count}. "
            f"Name a folder with {what}."
        )
