"""`viewfuse train`."""

from pathlib import Path
from typing import Annotated

import typer

from common.errors import InputError
from viewfuse.cli import footage_options as options


def train(
    takes: options.Takes,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")],
    fps: options.Fps = None,
    views: options.Views = None,
    start: options.Start = None,
    join: options.Join = None,
    mask: options.Mask = None,
    detector: options.DetectorOption = None,
    preset: options.PresetOption = None,
    budget: options.Budget = None,
    scorer: options.ScorerOption = None,
    mu: options.Mu = None,
    nu: options.Nu = None,
    sigma: options.Sigma = None,
    site: options.SiteFolder = None,
    scene: options.Scene = None,
) -> None:
    """Learn what is normal from recorded footage, and set the threshold.

    Examples:
      viewfuse train --out plaza.model footage/train/*
      viewfuse train --out door.model --mask '0,0 0.4,0.1' monday.mp4
      viewfuse train --out pets.model --preset paper Time_14-55@0-345
    """
    from fusion_server.models.model_file import save_model
    from viewfuse.offline.outputs import check_outputs, is_standard_output
    from viewfuse.offline.progress import Progress
    from viewfuse.offline.takes import note_unused_fps, open_takes
    from viewfuse.offline.training import summary_lines, train_takes

    method = options.method(detector, preset, budget, scorer, mu, nu, sigma, mask, site, scene)
    if is_standard_output(out) or (out.exists() and not (out.is_file() or out.is_dir())):
        raise InputError(f"a model cannot be written to {out}. Give --out the name of a file.")
    progress = Progress(shown=True)
    opened = open_takes(
        takes,
        fps=fps,
        views=options.view_names(views),
        start=start,
        join=join,
        join_takes=True,
        progress=progress,
    )
    note_unused_fps(opened, fps, progress)
    check_outputs({"--out": out}, (path for take in opened for path in take.paths))
    model = train_takes(opened, method, progress)
    save_model(model, out.resolve())
    print(*summary_lines(model, opened), f"Wrote {out}.", sep="\n")
