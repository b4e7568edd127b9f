"""`viewfuse edge`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer


def edge(
    site: Annotated[Path, typer.Argument(metavar="SITE", help="The site folder.")],
    camera: Annotated[str, typer.Argument(metavar="SCENE/CAMERA", help="The camera to run.")],
    server_address: Annotated[
        str | None,
        typer.Option(metavar="HOST[:PORT]", help="Reach the server here, not as the config says."),
    ] = None,
    alive_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            envvar="VIEWFUSE_ALIVE_FILE",
            help="Touch this file every second, for a health check.",
        ),
    ] = None,
    optional: Annotated[
        bool, typer.Option("--optional", help="End quietly if the site has no such camera.")
    ] = False,
) -> None:
    """Run one camera: turn its pictures into descriptors and send them to the fusion server.

    It reconnects by itself, and follows changes to its settings, password and key.

    Examples:
      viewfuse edge site plaza/north
      viewfuse edge site plaza/north --server-address fusion.example.org:5570
    """
    # A machine runs many edges, so each keeps to one thread. NumPy reads these as it loads.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"):
        os.environ[variable] = "1"
    # numba would load SciPy and its BLAS, which no kernel uses.
    sys.modules.setdefault("scipy", None)  # type: ignore[arg-type]

    from common.config.folder import CameraId, Site
    from common.logs import start_logging
    from common.runtime.stopping import run_supervised

    stop = run_supervised()
    camera_id = CameraId.parse(camera)
    start_logging(f"edge {camera_id}")

    from edge_node.app.config import NotConfiguredError
    from edge_node.app.main import Edge

    try:
        service = Edge(Site(site), camera_id, server_address)
    except NotConfiguredError:
        if not optional:
            raise
        print(f"The site has no camera {camera_id}, so this edge is not needed.", file=sys.stderr)
        return
    if alive_file:
        alive_file.touch()
    service.run(stop, alive_file)
