"""Running a prepared demo as separate processes, and showing its server's status."""

import shlex
import threading
from contextlib import ExitStack

from rich.console import Console
from rich.live import Live

from common.config.site import ServerConfig, endpoint
from common.errors import InputError, ViewfuseError
from fusion_server.console.access.first_login import login_link
from fusion_server.control.web import listen
from viewfuse.demo.prepare import SCENE, DemoFolder
from viewfuse.demo.screen import LogDisplay, TerminalDisplay
from viewfuse.site.status import fetch_status
from viewfuse.site.supervisor import StartFailedError, Supervisor

_SAMPLE_S = 0.5
_LINK_VALID_S = 12 * 3600


def check_ports(server: ServerConfig) -> None:
    """Refuse a port that is in use, before time is spent on training."""
    ports = {"link": server.link_port, "metrics": server.metrics_port}
    with ExitStack() as stack:
        for purpose, port in (ports | {"console": server.console_port}).items():
            try:
                stack.enter_context(listen(purpose, server.address, port))
            except ViewfuseError:
                raise InputError(
                    f"Port {port} is in use, or not allowed. Stop what holds it, or choose another "
                    f"with --{purpose}-port."
                ) from None


def run(folder: DemoFolder, server: ServerConfig, stop: threading.Event) -> None:
    with ExitStack() as stack:
        log = stack.enter_context(folder.log.open("wb"))
        supervisor = stack.enter_context(Supervisor(folder.site, [(SCENE, folder.model)], log))
        try:
            supervisor.start(stop)
        except StartFailedError as failure:
            said = folder.log.read_text(errors="replace").strip()
            raise ViewfuseError(f"{failure} Its log:\n{said}") from None
        link = login_link(folder.site, valid_s=_LINK_VALID_S)
        print(f"Console (this link logs in once): {link}")
        print(f"Another link: viewfuse login-link {shlex.quote(str(folder.site.folder))}")
        print(f"Metrics: http://{endpoint(server.address, server.metrics_port)}/metrics")
        print(f"Log: {folder.log}", flush=True)

        console = Console()
        view = TerminalDisplay() if console.is_interactive else LogDisplay()
        live = None
        if isinstance(view, TerminalDisplay):
            live = stack.enter_context(Live(view, console=console, auto_refresh=False))
        while not stop.is_set():
            supervisor.poll()
            status = fetch_status(server, local=True)
            view.show(status.scenes[0] if status and status.scenes else None)
            if live:
                live.refresh()
            stop.wait(_SAMPLE_S)
