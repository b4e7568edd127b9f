"""Making the demo's footage, site and model. `viewfuse demo` and the Compose stack start here."""

import fcntl
import hashlib
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from common.config.folder import Site
from common.config.site import DEFAULT_SERVER, ServerConfig
from common.config.sources import parse_cut
from common.errors import InputError
from common.features.recipe import Recipe
from common.runtime.files import replace_text
from edge_node.sources.replay import open_takes as open_replay
from edge_node.sources.replay import take_seconds
from fusion_server.models.model_file import load_model, save_model
from viewfuse.api import train
from viewfuse.demo.crowd import mill
from viewfuse.demo.playlist import Playlist
from viewfuse.demo.render import write_pets_sequence
from viewfuse.demo.world import CAMERAS, Moment
from viewfuse.offline import pets
from viewfuse.offline.progress import Progress
from viewfuse.offline.training import summary_lines
from viewfuse.site.editing import create_site

SCENE = "demo"
# The server and the edges take about this long to start, and should not miss the replay's opening.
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
        "replay": {"take_seconds": seconds, "origin_s": int(time.time()) + _STARTING_S},
        # A real site would come to take a bolt every half minute for normal, or for false alarms.
        "learning": {"learn_recurring_events": False, "overspent_above": 1_000_000},
    }
    servers = {DEFAULT_SERVER: server.model_dump(exclude_defaults=True)}
    create_site(folder.site, {"version": 1, "servers": servers, "scenes": {SCENE: scene}})
    progress.say("Reusing the keys." if kept else "Made keys for the server and each camera.")


def _train_if_needed(folder: DemoFolder, playlist: Playlist, progress: Progress) -> None:
    stamp, wanted = folder.path / "trained-on", _digest(playlist.training)
    if stamp.exists() and stamp.read_text() == wanted and _opens(folder.model):
        progress.say("Reusing the model: its footage has not changed.")
        return
    stamp.unlink(missing_ok=True)
    takes = [dict(zip(playlist.cameras, take, strict=True)) for take in playlist.training]
    model = train(takes, progress=True)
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


BOLTS_S = (12, 42)
REPLAY_S = 60
_TRAINING_S = 90
_SCRIPTS = {
    "Calm/Time_12-00": (_TRAINING_S, 1, ()),
    "Bolting/Time_12-30": (REPLAY_S, 2, BOLTS_S),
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
