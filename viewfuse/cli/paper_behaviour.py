"""`viewfuse paper caviar` and `viewfuse paper behave`: the behaviour detector's experiments."""

from pathlib import Path
from typing import Annotated

import typer

_Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of your download.")]
_Quick = Annotated[
    bool, typer.Option("--quick", help="Only the default detector and the baselines.")
]


def caviar(folder: _Folder, quick: _Quick = False) -> None:
    """Fights, falls and left bags in the CAVIAR lobby's tracks.

    DIR holds the ground truth XML files, at any depth, gzipped or not.

    Examples:
      viewfuse paper caviar ~/Downloads/CAVIAR
    """
    from viewfuse.evaluation.behaviour import protocol, results
    from viewfuse.offline.progress import Progress

    progress = Progress(shown=True)
    sequences = results.describe_all(protocol.caviar(folder), progress)
    for title, chosen in (
        ("CAVIAR, idling left out", results.without_idling(sequences)),
        ("CAVIAR, idling counts as normal", sequences),
    ):
        progress.say(results.report(title, chosen, progress, quick))


def behave(folder: _Folder, quick: _Quick = False) -> None:
    """Fights, chases and running in BEHAVE's tracks.

    DIR holds the ViPER XML files and markup.txt, at any depth.

    Examples:
      viewfuse paper behave ~/Downloads/BEHAVE
    """
    from viewfuse.evaluation.behaviour import protocol, results
    from viewfuse.offline.progress import Progress

    progress = Progress(shown=True)
    sequences = results.describe_all(protocol.behave(folder), progress)
    progress.say(results.report("BEHAVE", sequences, progress, quick))
