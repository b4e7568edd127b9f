"""The entry point: the list of commands, and how errors are printed."""

import errno
import io
import signal
import sys
import tempfile
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from common.errors import ViewfuseError
from viewfuse.cli.access import login_link, token_app, user_app
from viewfuse.cli.arming import arm, disarm, mute_app
from viewfuse.cli.camera import camera_app, probe
from viewfuse.cli.demo import demo
from viewfuse.cli.deploy import backup, deploy, export, restore
from viewfuse.cli.footage import evaluate, review, scan, train
from viewfuse.cli.notify import notify_app
from viewfuse.cli.paper import paper_app
from viewfuse.cli.scene import scene_app
from viewfuse.cli.serve import edge, fusion, init, status, up
from viewfuse.cli.weights import weights

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    # Locals in a traceback could hold a camera's password.
    pretty_exceptions_enable=False,
    rich_markup_mode="rich",
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"viewfuse {version('viewfuse')}")
        raise typer.Exit


@app.callback()
def _viewfuse(
    _version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Learn normal movement across several cameras, and report when it stops being normal.

    Examples:
      viewfuse review --out friday friday.mp4
      viewfuse demo
      viewfuse train --out plaza.model footage/train/*
      viewfuse scan --model plaza.model footage/test/*
    """


_PANELS: dict[str, dict[str, Callable[..., None] | typer.Typer]] = {
    "Try it": {"review": review, "demo": demo},
    "Recorded footage": {"train": train, "scan": scan, "evaluate": evaluate, "paper": paper_app},
    "Watch a site": {
        "probe": probe,
        "init": init,
        "up": up,
        "fusion": fusion,
        "edge": edge,
        "status": status,
        "camera": camera_app,
        "scene": scene_app,
        "notify": notify_app,
        "arm": arm,
        "disarm": disarm,
        "mute": mute_app,
    },
    "Keep it running": {
        "deploy": deploy,
        "export": export,
        "backup": backup,
        "restore": restore,
        "weights": weights,
    },
    "Access to the console": {"login-link": login_link, "user": user_app, "token": token_app},
}
for _panel, _commands in _PANELS.items():
    for _name, _command in _commands.items():
        if isinstance(_command, typer.Typer):
            app.add_typer(_command, name=_name, rich_help_panel=_panel)
        else:
            app.command(_name, rich_help_panel=_panel)(_command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Unwinding, as Ctrl-C does, removes temporary files.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    try:
        app(prog_name="viewfuse")
    except ViewfuseError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:
        print(f"error: {_describe(error)}", file=sys.stderr)
        sys.exit(1)


def _describe(error: OSError) -> str:
    cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error
    if error.errno not in (errno.ENOSPC, errno.EDQUOT):
        return str(cause)
    if not error.filename:
        return f"{cause}. Free some space where the output goes."
    scratch = Path(tempfile.gettempdir())
    if str(error.filename).startswith(str(scratch / "viewfuse-")):
        return f"{scratch}: {error.strerror}. Free some space, or set TMPDIR to another folder."
    return f"{cause}. Free some space on that disk."
