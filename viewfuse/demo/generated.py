"""The demo's own footage: one generated crowd to learn from, and another that bolts."""

import shutil
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from common.runtime.files import replace_text
from viewfuse.demo.crowd import mill
from viewfuse.demo.playlist import Playlist
from viewfuse.demo.world import CAMERAS, Moment
from viewfuse.offline import pets
from viewfuse.offline.progress import Progress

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
        from viewfuse.demo.footage import write_pets_sequence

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
        "This footage is generated, not filmed: a crowd that bolts every half minute. "
        "The model is trained on another crowd, which only walks."
    )
    return Playlist(training=[calm], replay=[bolting], notes=[note])
