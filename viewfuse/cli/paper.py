"""`viewfuse paper`: the published experiments, each on the user's own download."""

import json
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from common.errors import InputError
from common.text import listed, table
from viewfuse.cli.footage import Cache

if TYPE_CHECKING:
    from viewfuse.evaluation.pets_paper import Experiment, StrategyResult

paper_app = typer.Typer(
    no_args_is_help=True,
    help="""Run the source papers' experiments on your download of their data.

    Examples:
      viewfuse paper pets ~/Downloads/PETS2009
    """,
)

_PETS_HEADINGS = (
    ("", "", "tuned on the", "", "", "no labels:", "no labels:"),
    ("AUC", "published", "test ROC*", "ν", "σ", "paper preset", "default"),
)
_PETS_FOOTNOTE = (
    "* ν and σ were picked with the test labels, as in the paper, so this column and the "
    "published one are upper bounds. The flow and the values tried are ours: this is a "
    "comparison, not a reproduction."
)


@paper_app.command()
def pets(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="Any folder above the unpacked archives.")
    ],
    json_file: Annotated[
        Path | None, typer.Option("--json", metavar="JSON", help="Also write the figures here.")
    ] = None,
    cache: Cache = True,
) -> None:
    """Run the multikernel paper's experiments on PETS 2009, and compare with its figures.

    They need views 1 to 3 of the archives S0_CC, S1_L2, S1_L3 and S3_HL.

    Examples:
      viewfuse paper pets ~/Downloads/PETS2009
    """
    from viewfuse.evaluation.pets_paper import EXPERIMENTS, run_experiment, what_is_missing
    from viewfuse.offline.outputs import check_outputs, is_standard_output, text_output
    from viewfuse.offline.pets import find_sequences
    from viewfuse.offline.progress import Progress

    check_outputs({"--json": json_file}, ())
    sequences = find_sequences(folder)
    progress = Progress(shown=True)
    missing: list[str] = []
    done = []
    for experiment in EXPERIMENTS:
        if lacking := what_is_missing(experiment, sequences):
            missing += [experiment.title, *(f"  {line}" for line in lacking)]
            continue
        rows = run_experiment(experiment, sequences, progress, cache)
        done.append(asdict(experiment) | {"rows": [asdict(row) for row in rows]})
        typer.echo(_pets_table(experiment, rows), err=is_standard_output(json_file))
    if done:
        typer.echo(textwrap.fill(_PETS_FOOTNOTE, 80), err=is_standard_output(json_file))
    if done and json_file:
        with text_output(json_file) as file:
            print(json.dumps({"version": 1, "experiments": done}, indent=2), file=file)
    if missing:
        raise InputError("\n".join([f"{folder} lacks what these experiments need.", *missing]))


def _pets_table(experiment: "Experiment", rows: "list[StrategyResult]") -> str:

    def auc(value: float | None) -> str:
        return "-" if value is None else f"{value:.4f}"

    lines = []
    for row in rows:
        tuned = ["-", "", ""]
        if row.tuned:
            tuned = [auc(row.tuned.auc), str(row.tuned.nu), str(row.tuned.sigma or "median")]
        lines.append(
            [row.strategy, auc(row.published), *tuned, auc(row.paper_preset), auc(row.default)]
        )
    train, test = (listed(map(str, pieces)) for pieces in (experiment.train, experiment.test))
    return (
        f"{experiment.title}\nTrained on {train}.\nTested on {test}.\n\n"
        f"{table([*_PETS_HEADINGS, *lines])}\n\n{textwrap.fill(experiment.labels, 80)}\n"
    )


_Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of your download.")]
_Quick = Annotated[
    bool, typer.Option("--quick", help="Run only the default detector and the baselines.")
]


@paper_app.command()
def caviar(folder: _Folder, quick: _Quick = False) -> None:
    """Detect fights, falls and left bags in the CAVIAR lobby's tracks.

    DIR holds the ground truth XML files, at any depth, gzipped or not.

    Examples:
      viewfuse paper caviar ~/Downloads/CAVIAR
    """
    from viewfuse.evaluation.behaviour import experiments, protocol
    from viewfuse.offline.progress import Progress

    progress = Progress(shown=True)
    sequences = experiments.describe_all(protocol.caviar(folder), progress)
    for title, chosen in (
        ("CAVIAR, idling left out", experiments.without_idling(sequences)),
        ("CAVIAR, idling counts as normal", sequences),
    ):
        progress.say(experiments.report(title, chosen, progress, quick))


@paper_app.command()
def behave(folder: _Folder, quick: _Quick = False) -> None:
    """Detect fights, chases and running in BEHAVE's tracks.

    DIR holds the ViPER XML files and markup.txt, at any depth.

    Examples:
      viewfuse paper behave ~/Downloads/BEHAVE
    """
    from viewfuse.evaluation.behaviour import experiments, protocol
    from viewfuse.offline.progress import Progress

    progress = Progress(shown=True)
    sequences = experiments.describe_all(protocol.behave(folder), progress)
    progress.say(experiments.report("BEHAVE", sequences, progress, quick))
