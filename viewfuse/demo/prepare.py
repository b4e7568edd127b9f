"""Choosing or generating the demo's footage, and making its site and model.

`viewfuse demo` and the Compose stack start here.
"""

import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from common.config.file import editing
from common.config.folder import Site
from common.config.site import DEFAULT_SERVER, ServerConfig
from common.config.sources import Bound, Cut, parse_cut
from common.errors import InputError
from common.features.recipe import Recipe
from common.runtime.files import replace_text
from common.text import listed, printable
from edge_node.sources.folder import natural_order, visible_entries
from edge_node.sources.recordings import take_views
from edge_node.sources.replay import open_takes as open_replay
from edge_node.sources.replay import take_seconds
from edge_node.sources.video import VIDEO_SUFFIXES
from fusion_server.models.model_file import load_model, save_model
from viewfuse.demo.crowd import mill
from viewfuse.demo.render import write_pets_sequence
from viewfuse.demo.world import CAMERAS, Moment
from viewfuse.offline import pets
from viewfuse.offline.progress import Progress
from viewfuse.offline.training import summary_lines
from viewfuse.site.editing import create_site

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


SCENE = "demo"
# Containers take about this long to start, and should not miss the replay's opening.
_STARTING_S = 8


@dataclass(frozen=True, slots=True)
class DemoFolder:
    """The folder that holds a demo's footage, site, model and log."""

    path: Path

    @property
    def site(self) -> Site:
        return Site(self.path / "site")

    @property
    def model(self) -> Path:
        return self.path / "demo.model"

    @property
    def footage(self) -> Path:
        return self.path / "Crowd_generated"

    @property
    def log(self) -> Path:
        return self.path / "demo.log"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other demos out of the folder, and the demo out of a folder that is not its own."""
        mark = self.path / "demo.lock"
        self.path.mkdir(parents=True, exist_ok=True)
        if not mark.exists() and any(p.exists() for p in (self.site.folder, self.model)):
            raise InputError(
                f"The demo would overwrite a site or model in {self.path}. Name another --folder."
            )
        with mark.open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(
                    f"A demo is running in {self.path} already. Stop it, or give this one another "
                    "--folder and other ports."
                ) from None
            yield


def prepare(
    folder: DemoFolder, playlist: Playlist, server: ServerConfig, progress: Progress
) -> None:
    """Keys that exist are kept, and so is a model that was trained on this very footage."""
    views = [list(sources) for sources in zip(*playlist.replay, strict=True)]
    seconds = take_seconds([open_replay(sources, Path(), None) for sources in views])
    _train_if_needed(folder, playlist, progress)
    kept = folder.site.server_key.exists()
    scene = {
        "cameras": {
            camera: {"source": sources}
            for camera, sources in zip(playlist.cameras, views, strict=True)
        },
        "detectors": ["crowd"],
        "replay": {"take_seconds": seconds, "origin_s": int(time.time()) + _STARTING_S},
        # A real site would come to take a bolt every half minute for normal, or for false alarms.
        "learning": {"learn_recurring_events": False, "overspent_above": 1_000_000},
    }
    servers = {DEFAULT_SERVER: server.model_dump(exclude_defaults=True)}
    create_site(folder.site, {"version": 1, "servers": servers, "scenes": {SCENE: scene}})
    progress.say("Reusing the keys." if kept else "Made keys for the server and each camera.")


def rewind(folder: DemoFolder) -> None:
    """Have the replay open in a moment, for edges that are about to start."""
    with editing(folder.site.config_path) as document:
        document["scenes"][SCENE]["replay"]["origin_s"] = round(time.time())


def _train_if_needed(folder: DemoFolder, playlist: Playlist, progress: Progress) -> None:
    stamp, wanted = folder.path / "trained-on", _digest(playlist.training)
    if stamp.exists() and stamp.read_text() == wanted and _opens(folder.model):
        progress.say("Reusing the model: its footage has not changed.")
        return
    stamp.unlink(missing_ok=True)
    # It loads scikit-learn, which a second start does not need.
    from viewfuse.api import train

    takes = [dict(zip(playlist.cameras, take, strict=True)) for take in playlist.training]
    # The demo must start quickly and with no network, so it needs no weights.
    model = train(takes, detector="crowd", progress=True)
    save_model(model, folder.model)
    replace_text(stamp, wanted)
    progress.say(summary_lines(model)[0])


def _opens(model: Path) -> bool:
    try:
        load_model(model)
    except InputError:
        return False
    return True


def _digest(takes: Sequence[Sequence[str]]) -> str:
    digest = hashlib.sha256(f"{version('viewfuse')} {takes}".encode() + Recipe().fingerprint)
    for path in (parse_cut(source).path for take in takes for source in take):
        for file in sorted(path.iterdir()) if path.is_dir() else [path]:
            status = file.stat() if file.exists() else file.lstat()
            digest.update(repr((file.name, status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()


BOLTS_S = (3,)
REPLAY_S = 30
_TRAINING_S = 45
_SCRIPTS = {
    "Calm/Time_12-00": (_TRAINING_S, 1, ()),
    "Bolting/Time_12-30": (REPLAY_S, 4, BOLTS_S),
}


def generated_playlist(folder: Path, progress: Progress) -> Playlist:
    """Write the footage into `folder`, unless this version has done so before."""
    stamp, wanted = folder / "complete", f"{version('viewfuse')} {_SCRIPTS}\n"
    sequences = [folder / "S0" / name for name in _SCRIPTS]
    if not stamp.exists() or stamp.read_text() != wanted:
        shutil.rmtree(folder, ignore_errors=True)
        with progress.stage("Generating a crowd", (_TRAINING_S + REPLAY_S) * pets.FPS) as advance:

            def counted(moments: Iterator[Moment]) -> Iterator[Moment]:
                for moment in moments:
                    yield moment
                    advance(1)

            for sequence, (seconds, seed, bolts) in zip(sequences, _SCRIPTS.values(), strict=True):
                moments = mill(seconds, seed=seed, fps=pets.FPS, bolts=bolts)
                write_pets_sequence(sequence, counted(moments))
        replace_text(stamp, wanted)
    views = [pets.view_name(number + 1) for number in range(len(CAMERAS))]
    calm, bolting = ([str(sequence / view) for view in views] for sequence in sequences)
    note = (
        "This footage is generated, not filmed: a crowd that runs every half minute. "
        "The model is trained on another crowd, which only walks."
    )
    return Playlist(training=[calm], replay=[bolting], notes=[note])
