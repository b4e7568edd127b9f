"""Choosing, in a folder of public footage, what the demo trains on and what it replays."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from common.config.sources import Bound, Cut, parse_cut
from common.errors import InputError
from common.text import listed, printable
from edge_node.sources.folder import natural_order, visible_entries
from edge_node.sources.recordings import take_views
from edge_node.sources.video import VIDEO_SUFFIXES
from viewfuse.offline import pets

# The paper's first experiment trains on 400 frames of 14-55, and tests on the next 90.
_NORMAL, _MOST_TRAINING_FRAMES, _HELD_OUT_FRAMES = "14-55", 400, 90
_ABNORMAL = ("14-17", "14-16")
# A crowd that walks one way, where 14-55 walks every way.
_SUBSTITUTE = "13-57"
_PETS_VIEWS = ("1", "2", "3")


@dataclass(frozen=True, slots=True)
class Playlist:
    """The takes to train on and to replay. A take has one source for each camera, in order."""

    training: Sequence[Sequence[str]]
    replay: Sequence[Sequence[str]]
    notes: Sequence[str]
    """Lines to print about what was chosen and what is missing."""

    @property
    def cameras(self) -> list[str]:
        return [f"camera-{number + 1}" for number in range(len(self.replay[0]))]


@dataclass(frozen=True, slots=True)
class FootageSelection:
    """The user's choice of takes, as `NAME` or `NAME@FIRST-LAST`. Empty means the default."""

    train: Sequence[str] = ()
    replay: Sequence[str] = ()
    views: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class _Part:
    name: str
    views: dict[str, Path]
    first: Bound = 0
    last: Bound | None = None

    def __str__(self) -> str:
        if self.last is not None:
            return f"{self.name} frames {self.first}–{self.last}"
        return f"{self.name} from frame {self.first}" if self.first else self.name

    def sources(self, views: Sequence[str]) -> list[str]:
        return [str(Cut(self.views[view], self.first, self.last)) for view in views]


def choose_playlist(folder: Path, selection: FootageSelection) -> Playlist:
    """From a data set with `train/` and `test/`, or from any folder above PETS 2009."""
    if folder.is_dir() and not os.access(folder, os.R_OK | os.X_OK):
        raise InputError(f"User {os.getuid()} cannot read {folder}. Allow it: chmod -R a+rX")
    if (folder / "train").is_dir() and (folder / "test").is_dir():
        training = _takes(folder.resolve() / "train", selection.train)
        replay = _takes(folder.resolve() / "test", selection.replay)
        return _playlist(training, replay, selection.views or list(training[0].views), [])

    sequences = pets.find_sequences(folder)
    if not sequences:
        raise InputError(
            f"{folder} holds no PETS sequence (Time_14-55/View_001/frame_0000.jpg), and is no "
            "data set (train/ and test/). Name a folder above the unpacked archives."
        )
    notes: list[str] = []
    training = [_sequence(sequences, name) for name in selection.train]
    replay = [_sequence(sequences, name) for name in selection.replay]
    remainder = []
    if not training:
        normal = _find(sequences, _NORMAL)
        split = min(_MOST_TRAINING_FRAMES, max(normal.frame_count - _HELD_OUT_FRAMES, 1))
        training = [replace(_whole(normal), last=split - 1)]
        remainder = [replace(_whole(normal), first=split)]
    if not replay:
        replay = remainder + _abnormal(sequences, {part.name for part in training}, notes)
    if not replay:
        raise InputError("Nothing is left to replay. Choose sequences with --replay.")
    numbers = (view.lower().removeprefix("view_") for view in selection.views or _PETS_VIEWS)
    views = [pets.view_name(int(number)) if number.isdecimal() else number for number in numbers]
    return _playlist(training, replay, views, notes)


def _playlist(
    training: list[_Part], replay: list[_Part], wanted: Sequence[str], notes: list[str]
) -> Playlist:
    parts = training + replay
    views = [view for view in dict.fromkeys(wanted) if all(view in part.views for part in parts)]
    if not views:
        has = "; ".join(f"{part.name} has {listed(part.views)}" for part in parts[:6])
        raise InputError(
            f"No view among {listed(wanted)} is in every take: {has}. Choose others with --views."
        )
    playlist = Playlist(
        [part.sources(views) for part in training], [part.sources(views) for part in replay], []
    )
    cameras = listed(f"{c} is {view}" for c, view in zip(playlist.cameras, views, strict=True))
    lines = [
        f"Training on {listed(map(str, training))}.",
        f"Replaying {listed(map(str, replay))}, in a loop; {cameras}.",
        *notes,
    ]
    if absent := [view for view in wanted if view not in views]:
        lines.append(f"Missing from some or all of these, and so no cameras: {listed(absent)}.")
    return replace(playlist, notes=[printable(line) for line in lines])


def _abnormal(
    sequences: Sequence[pets.PetsSequence], trained_on: set[str], notes: list[str]
) -> list[_Part]:
    unseen = [sequence for sequence in sequences if sequence.name not in trained_on]
    found = [each for time in _ABNORMAL if (each := pets.choose(unseen, time))]
    if absent := [time for time in _ABNORMAL if not pets.choose(sequences, time)]:
        notes.append(f"Missing: the paper's abnormal {listed(absent)}.")
    if not found and (substitute := pets.choose(unseen, _SUBSTITUTE)):
        found = [substitute]
    return [_whole(sequence) for sequence in found]


def _find(sequences: Sequence[pets.PetsSequence], name: str) -> pets.PetsSequence:
    if sequence := pets.choose(sequences, name):
        return sequence
    raise InputError(
        f"The footage has no sequence {name}. It has {listed(each.name for each in sequences)}. "
        "Choose among them with --train and --replay (under Compose: PETS_TRAIN and PETS_REPLAY)."
    )


def _whole(sequence: pets.PetsSequence) -> _Part:
    views = {pets.view_name(number): view.folder for number, view in sequence.views.items()}
    return _Part(sequence.name, views)


def _sequence(sequences: Sequence[pets.PetsSequence], name: str) -> _Part:
    cut = parse_cut(name)
    return replace(_whole(_find(sequences, str(cut.path))), first=cut.first, last=cut.last)


def _takes(folder: Path, selection: Sequence[str]) -> list[_Part]:
    paths = [Path(entry.path) for entry in visible_entries(folder)]
    takes = {}
    for path in sorted(paths, key=lambda path: natural_order(path.name)):
        # UCSD keeps each test take's masks in a folder beside it.
        is_folder = path.is_dir() and not path.name.lower().endswith("_gt")
        if is_folder or path.suffix.lower() in VIDEO_SUFFIXES:
            views = take_views(path)
            name = path.name if is_folder else path.stem
            lone = path in views.values()
            takes[name] = _Part(f"{folder.name}/{name}", {"the one view": path} if lone else views)
    if not takes:
        raise InputError(f"{folder} holds no take. Put videos or frame folders in it.")
    chosen = []
    for cut in map(parse_cut, selection or takes):
        if (take := takes.get(cut.path.name) or takes.get(cut.path.stem)) is None:
            raise InputError(f"{folder} has no take {cut.path}. It has {listed(takes)}.")
        chosen.append(replace(take, first=cut.first, last=cut.last))
    return chosen
