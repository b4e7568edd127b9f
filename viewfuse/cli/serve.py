"""`viewfuse up` and `viewfuse fusion`."""

from pathlib import Path
from typing import Annotated

import typer

from common.errors import ViewfuseError
from viewfuse.cli.site_options import Models, ServerName, SiteFolder, parse_models


def up(folder: SiteFolder, model: Models = None) -> None:
    """Run the fusion server and every edge on this host, until interrupted.

    A scene without a model learns one from its cameras. A process that ends or hangs is restarted.

    Examples:
      viewfuse up site
      viewfuse up site --model plaza=plaza.model
    """
    from common.config.folder import Site
    from common.logs import start_logging
    from common.runtime.stopping import stop_on_signals
    from viewfuse.site.supervisor import StartFailedError, Supervisor

    start_logging("up")
    stop = stop_on_signals()
    with Supervisor(Site(folder), parse_models(model)) as supervisor:
        try:
            supervisor.start(stop)
        except StartFailedError as failure:
            raise typer.Exit(failure.exit_status) from None
        while not stop.wait(0.25):
            supervisor.tend()


def fusion(
    folder: SiteFolder,
    model: Models = None,
    server: ServerName = None,
    bind: Annotated[
        str | None,
        typer.Option(metavar="HOST", help="Listen here, whatever the config says: for containers."),
    ] = None,
    scores: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Add every live score to this file.")
    ] = None,
    # For the demo under Compose, which restarts what fails but not what a new model concerns.
    end_on_new_model: Annotated[bool, typer.Option("--end-on-new-model", hidden=True)] = False,
) -> None:
    """Run a site's fusion server, until interrupted.

    Examples:
      viewfuse fusion site
      viewfuse fusion site --server east --model plaza=plaza.model
    """
    from common.logs import start_logging
    from common.runtime.stopping import run_supervised, stop_on_change

    start_logging("fusion")
    stop = run_supervised()

    from common.config.folder import Site
    from fusion_server.app.main import serve

    models = parse_models(model)
    outdated = stop_on_change([path for _, path in models], stop) if end_on_new_model else None
    serve(Site(folder), stop, server=server, bind=bind, models=models, scores=scores)
    if outdated and outdated.is_set():
        raise ViewfuseError("The model's file was replaced. Start the server again to use it.")
