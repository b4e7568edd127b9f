"""`viewfuse demo`."""

import os
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from common.config.site import ServerConfig
from common.errors import InputError
from common.runtime.files import typed_path
from common.runtime.process import stop_on_signals
from viewfuse.cli.site_options import (
    ConsolePort,
    LinkPort,
    MetricsPort,
)

_choice = partial(typer.Option, metavar="NAME,...", rich_help_panel="Choosing from --footage")


def demo(
    footage: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="A folder that holds PETS 2009, or a data set with train/ and test/. Default: "
            "generated footage.",
        ),
    ] = None,
    train: Annotated[
        str,
        _choice(
            envvar="PETS_TRAIN",
            help="The normal sequences or takes to train on, whole or cut: 14-55@0-399.",
        ),
    ] = "",
    replay: Annotated[
        str, _choice(envvar="PETS_REPLAY", help="What to replay, in this order: 14-55@400-,14-17.")
    ] = "",
    views: Annotated[
        str,
        _choice(
            metavar="VIEW,...",
            envvar="PETS_VIEWS",
            help="Which views become cameras. Default for PETS: 1,2,3.",
        ),
    ] = "",
    folder: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Where footage, keys and model are kept.",
            show_default="~/.cache/viewfuse/demo",
        ),
    ] = None,
    link_port: LinkPort = 5570,
    metrics_port: MetricsPort = 9470,
    console_port: ConsolePort = 8470,
    # Compose runs the edges and the server itself, and has this many edge containers.
    compose_edges: Annotated[int | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run the whole system on this host, on a generated crowd or public footage, until interrupted.

    It trains a model, then replays other footage through an edge process for each camera and a
    fusion server. A second run reuses the keys and the model.

    Examples:
      viewfuse demo
      viewfuse demo --footage ~/data/pets
      viewfuse demo --footage ~/data/pets --train 14-55@0-399 --replay 14-17 --views 1,3
    """
    from viewfuse.demo.compiling import compiling_kernels
    from viewfuse.demo.prepare import (
        DemoFolder,
        FootageSelection,
        choose_playlist,
        generated_playlist,
        prepare,
    )
    from viewfuse.demo.run import check_ports, run
    from viewfuse.offline.progress import Progress

    selection = FootageSelection(
        *(text.replace(",", " ").split() for text in (train, replay, views))
    )
    if footage is None and (train or replay or views):
        raise InputError(
            "Sequences and views are chosen from real footage. Name its folder with --footage "
            "(under Compose: PETS_DIR)."
        )
    playlist = choose_playlist(typed_path(footage), selection) if footage else None
    if playlist and compose_edges and len(playlist.cameras) > compose_edges:
        raise InputError(f"The stack has {compose_edges} edges. Choose that many with PETS_VIEWS.")
    server = ServerConfig(link_port=link_port, metrics_port=metrics_port, console_port=console_port)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    place = DemoFolder(typed_path(folder or cache / "viewfuse" / "demo").absolute())
    progress = Progress(shown=True)
    with place.claimed():
        if not compose_edges:
            check_ports(server)
        # The image has its kernels compiled.
        with nullcontext() if compose_edges or place.model.exists() else compiling_kernels():
            playlist = playlist or generated_playlist(place.footage, progress)
            progress.say("\n".join(playlist.notes))
        prepare(place, playlist, server, progress)
        if compose_edges:
            print(
                "To log in to the console, run: "
                f"docker compose exec fusion viewfuse login-link {place.site.folder}"
            )
        else:
            run(place, server, stop_on_signals())
