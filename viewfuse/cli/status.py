"""`viewfuse status`."""

import json
import sys
from dataclasses import asdict
from typing import Annotated

import typer

from common.errors import ViewfuseError
from viewfuse.cli.site_options import SiteFolder


def status(
    folder: SiteFolder,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
) -> None:
    """Show every scene and camera of a running site. Exits with 1 if a server does not answer.

    Examples:
      viewfuse status site
      viewfuse status site --json
    """
    from common.config.folder import Site
    from common.config.last_good import load_config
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
