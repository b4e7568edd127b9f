"""The commands that create and run a site: `init`, `up`, `fusion`, `edge` and `status`."""

import contextlib
import json
import logging
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from common.config.folder import CameraId, Site, load_config
from common.errors import ViewfuseError
from common.logs import start_logging
from common.runtime.process import (
    LIFELINE_VARIABLE,
    ONE_THREAD,
    run_supervised,
    stop_on_change,
    stop_on_signals,
    was_signalled,
)
from viewfuse.cli.footage import Detector
from viewfuse.cli.site_options import (
    ConsolePort,
    LinkPort,
    MetricsPort,
    Models,
    NewCameras,
    OneCamera,
    PasswordFile,
    ServerName,
    SiteFolder,
    parse_models,
    password_asker,
    report_new_site,
    server_config,
)


def up(folder: SiteFolder, model: Models = None) -> None:
    """Run the fusion server and every edge on this host, until interrupted.

    A scene without a model learns one from its cameras. A process that ends or hangs is restarted.

    Examples:
      viewfuse up site
      viewfuse up site --model plaza=plaza.model
    """
    from viewfuse.site.supervisor import StartFailedError, Supervisor

    start_logging("up")
    stop = stop_on_signals()
    with Supervisor(Site(folder), parse_models(model)) as supervisor:
        try:
            supervisor.start(stop)
        except StartFailedError as failure:
            raise typer.Exit(failure.exit_status) from None
        while not stop.wait(0.25):
            supervisor.poll()


def fusion(
    folder: SiteFolder,
    model: Models = None,
    server: ServerName = None,
    bind: Annotated[
        str | None,
        typer.Option(
            metavar="HOST", help="Listen on this address, not the config's. For containers."
        ),
    ] = None,
    scores: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Add every live score to this file.")
    ] = None,
    take_over: Annotated[
        bool,
        typer.Option(
            "--take-over",
            help="For state on shared storage: end this server wherever else it runs with this "
            "option, and stop when the storage is away for 10 s.",
        ),
    ] = False,
    # For the demo under Compose, which restarts a server that exits but cannot see a new model.
    end_on_new_model: Annotated[bool, typer.Option("--end-on-new-model", hidden=True)] = False,
) -> None:
    """Run a site's fusion server, until interrupted.

    Examples:
      viewfuse fusion site
      viewfuse fusion site --server east --model plaza=plaza.model
    """

    start_logging("fusion")
    environment = dict(os.environ)
    stop = run_supervised()

    from fusion_server.app.takeover import taking_over

    with taking_over(Site(folder), server, stop) if take_over else contextlib.nullcontext():
        from fusion_server.app.main import serve
        from viewfuse.site.renaming import finish_renames

        try:
            finish_renames(Site(folder), server, wait=True)
        except (ViewfuseError, OSError) as error:
            # The other scenes are still watched. A broken config is reported below.
            logging.getLogger(__name__).error("cannot check or finish renames: %s", error)
        models = parse_models(model)
        outdated = stop_on_change([path for _, path in models], stop) if end_on_new_model else None
        again = serve(Site(folder), stop, server=server, bind=bind, models=models, scores=scores)
    if again:
        # The given models are stored by now, and may name the old scene.
        options = {"server": server, "bind": bind, "scores": scores}
        flags = ["--take-over"] if take_over else []
        _start_afresh(environment, "fusion", folder, *flags, **options)
    if outdated and outdated.is_set():
        raise ViewfuseError("The model's file was replaced. Start the server again to use it.")


def _start_afresh(environment: dict[str, str], *arguments: object, **options: object) -> None:
    """Become a new process with the same id, so that no supervisor is needed or notices."""
    from viewfuse.site.supervisor import COMMAND

    if was_signalled():
        return
    given = [f"--{name.replace('_', '-')}={value}" for name, value in options.items() if value]
    os.execve(COMMAND[0], [*COMMAND, *map(str, arguments), *given], environment)


def init(
    folder: SiteFolder,
    cameras: NewCameras,
    password_file: PasswordFile = None,
    address: Annotated[
        str | None,
        typer.Option(
            metavar="HOST",
            help="The address at which edges on other machines reach this one. The server then "
            "accepts edges on every network interface.",
        ),
    ] = None,
    detector: Annotated[
        list[Detector] | None,
        typer.Option(help="Run only this detector. May be repeated. Default: all of them."),
    ] = None,
    time_zone: Annotated[
        str | None,
        typer.Option(
            metavar="ZONE", help="The cameras' zone, like Europe/Berlin. Default: this machine's."
        ),
    ] = None,
    link_port: LinkPort = 5570,
    metrics_port: MetricsPort = 9470,
    console_port: ConsolePort = 8470,
) -> None:
    """Create a site folder: its viewfuse.yml, a key for each camera, and its secrets.

    Examples:
      viewfuse init site plaza/north=rtsp://admin@192.0.2.10/stream2
      viewfuse init site --password-file pw hall/a=rtsp://admin@nvr/102 hall/b=rtsp://admin@nvr/202
      viewfuse init site plaza/north=north.mp4 plaza/south=south.mp4
    """

    from viewfuse.site.editing import NewCamera, init_site

    site = Site(folder)
    remote = {"address": address, "link_bind": "0.0.0.0"} if address else {}
    ports = {"link_port": link_port, "metrics_port": metrics_port, "console_port": console_port}
    server = server_config(**remote, **ports)
    new = [NewCamera.parse(text) for text in cameras]
    detectors = [each.value for each in detector or ()]
    init_site(site, new, password_asker(password_file), server, detectors, time_zone)
    report_new_site(site)
    if address:
        print(
            f"The console answers on this machine only. To open it at {address} too, set "
            f"`console_bind: 0.0.0.0` in {site.config_path}."
        )


def edge(
    folder: SiteFolder,
    camera: OneCamera,
    server_address: Annotated[
        str | None,
        typer.Option(metavar="HOST[:PORT]", help="Use this server address, not the config's."),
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
        bool, typer.Option("--optional", help="Exit with 0 if the site has no such camera.")
    ] = False,
) -> None:
    """Run one camera: measure the motion in its pictures, and send that to the fusion server.

    It reconnects by itself, and follows changes to its settings, password and key.

    Examples:
      viewfuse edge site plaza/north
      viewfuse edge site plaza/north --server-address fusion.example.org:5570
    """
    # A machine runs many edges, so each keeps to one thread. NumPy reads these as it loads.
    os.environ.update(ONE_THREAD)
    # numba would load SciPy and its BLAS, which no kernel uses.
    sys.modules.setdefault("scipy", None)  # type: ignore[arg-type]

    environment = dict(os.environ)
    stop = run_supervised()
    camera_id = CameraId.parse(camera)
    start_logging(f"edge {camera_id}")

    from edge_node.app.main import Edge, NotConfiguredError

    def follow_rename() -> None:
        # `viewfuse up` starts the edge of the new name itself.
        if LIFELINE_VARIABLE not in environment and not was_signalled():
            config = load_config(Site(folder), camera=camera_id).config
            if (name := config.present_name(camera_id)) != camera_id and name in config.cameras():
                options = {"server_address": server_address, "alive_file": alive_file}
                _start_afresh(environment, "edge", folder, name, **options)

    try:
        service = Edge(Site(folder), camera_id, server_address)
    except NotConfiguredError:
        follow_rename()
        if not optional:
            raise
        print(f"The site has no camera {camera_id}, so this edge is not needed.", file=sys.stderr)
        return
    if alive_file:
        alive_file.touch()
    service.run(stop, alive_file)
    follow_rename()


def status(
    folder: SiteFolder,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
) -> None:
    """Show every scene and camera of a running site. Exits with 1 if a server does not answer.

    Examples:
      viewfuse status site
      viewfuse status site --json
    """
    from viewfuse.site.status import (
        describe_server,
        describe_silent_server,
        fetch_status,
        status_url,
    )

    loaded = load_config(Site(folder))
    config = loaded.config
    answers = {name: fetch_status(server) for name, server in config.servers.items()}
    if as_json:
        print(json.dumps({name: answer and asdict(answer) for name, answer in answers.items()}))
    else:
        for name, answer in answers.items():
            scenes = config.scenes_on(name)
            print(describe_server(answer) if answer else describe_silent_server(scenes))
    reported = any(answer and answer.config_error for answer in answers.values())
    if loaded.fault and (as_json or not reported):
        print(f"warning: {loaded.fault}", file=sys.stderr)
    if silent := [status_url(config.servers[name]) for name in answers if not answers[name]]:
        raise ViewfuseError(
            f"No fusion server answers at {', '.join(silent)}. Start it with `viewfuse up`, or "
            "check the service or containers that run it."
        )
