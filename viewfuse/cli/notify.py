"""`viewfuse notify`: a site's chat, push and mail services, webhooks and MQTT brokers."""

import getpass
import sys
from pathlib import Path
from typing import Annotated

import typer

from common.config.folder import Site, read_password
from common.config.notifications import MqttConfig, Target, TargetKind, WebhookConfig
from common.errors import InputError, ViewfuseError
from common.text import duration
from viewfuse.cli.arming import parse_length
from viewfuse.cli.site_options import (
    ServerName,
    SiteFolder,
    password_asker,
    report_change,
)

TargetName = Annotated[str, typer.Argument(metavar="NAME", help="Your name for the destination.")]
AddressFile = Annotated[Path | None, typer.Option(metavar="FILE", help="A file with the address.")]
Certificate = Annotated[
    Path | None, typer.Option(metavar="PEM", help="Trust this certificate for TLS.")
]

notify_app = typer.Typer(
    no_args_is_help=True,
    help="""Send events to chat, push, mail, webhooks and MQTT. A running server follows changes.

    Examples:
      viewfuse notify add site pager https://pager.example/hook
      viewfuse notify test site
    """,
)


@notify_app.command("add")
def add(
    folder: SiteFolder,
    name: TargetName,
    address: Annotated[
        str | None,
        typer.Argument(
            metavar="ADDRESS",
            help="https://… for a webhook; mqtt://USER@HOST:PORT/TOPIC or mqtts://… for a broker; "
            "an Apprise address, such as tgram://… or mailtos://…, for chat, push or mail. "
            "Leave it out to be asked, which keeps a token out of the shell's history.",
        ),
    ] = None,
    address_file: AddressFile = None,
    password_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A file with the broker's password.")
    ] = None,
    scene: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this scene. It may be repeated.")
    ] = None,
    reason: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only events with this reason. It may be repeated."),
    ] = None,
    escalate_after: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Only what nobody acknowledges for this long, as 5m."),
    ] = None,
    home_assistant: Annotated[
        bool,
        typer.Option("--home-assistant", help="Publish discovery, and obey the broker's commands."),
    ] = False,
    no_pictures: Annotated[bool, typer.Option("--no-pictures", help="Send no picture.")] = False,
    kind: Annotated[
        TargetKind | None, typer.Option(help="The kind of target, if not as its address suggests.")
    ] = None,
    certificate: Certificate = None,
) -> None:
    """Add a service, webhook or broker. Its address or password goes to a secret file.

    Examples:
      viewfuse notify add site pager https://pager.example/hook
      viewfuse notify add site chat --address-file chat-address.txt --scene plaza
      viewfuse notify add site home mqtts://viewfuse@broker.example --password-file password.txt
      viewfuse notify add site hass mqtt://192.168.1.5 --home-assistant
      viewfuse notify add site nurse --address-file push.txt --reason person_down
      viewfuse notify add site manager --address-file mail.txt --escalate-after 5m
    """
    from viewfuse.site.notifications import add_target

    address = _address(address, address_file, "the name")
    site, ask = Site(folder), password_asker(password_file)
    target = add_target(
        site,
        name,
        address,
        ask,
        scenes=scene or (),
        certificate=certificate,
        kind=kind,
        reasons=[word for text in reason or () for word in text.split(",")] or None,
        escalate_after_s=None if escalate_after is None else parse_length(escalate_after),
        home_assistant=home_assistant or None,
        pictures=False if no_pictures else None,
    )
    text = f"Added {name}. Try it with: viewfuse notify test {folder} {name}"
    if isinstance(target, WebhookConfig):
        text += f"\nIts receiver verifies signatures with {site.secret_path(target.signing_secret)}"
    report_change(site, text)


@notify_app.command("heartbeat")
def heartbeat(
    folder: SiteFolder,
    address: Annotated[
        str | None,
        typer.Argument(
            metavar="ADDRESS",
            help="The address to call. Leave it out to be asked, which keeps it out of the "
            "shell's history.",
        ),
    ] = None,
    address_file: AddressFile = None,
    every: Annotated[
        int, typer.Option(metavar="SECONDS", min=1, max=86_400, help="The time between calls.")
    ] = 60,
    server: ServerName = None,
    certificate: Certificate = None,
    remove: Annotated[bool, typer.Option("--remove", help="Stop calling.")] = False,
) -> None:
    """Have a server call an address regularly, so that an outside service notices when it dies.

    Examples:
      viewfuse notify heartbeat site --address-file ping-address.txt
      viewfuse notify heartbeat site --remove
    """
    from viewfuse.site.notifications import remove_heartbeat, set_heartbeat

    if remove and (address or address_file):
        raise InputError("Give an address or --remove, not both.")
    if remove:
        remove_heartbeat(Site(folder), server)
        report_change(Site(folder), "Removed the heartbeat.")
        return
    address = _address(address, address_file, "the folder")
    set_heartbeat(Site(folder), server, address, every, certificate)
    text = f"The server calls it every {every} s while it runs. The console shows if that fails."
    report_change(Site(folder), text)


def _address(address: str | None, address_file: Path | None, after: str) -> str:

    if address and address_file:
        raise InputError("Give the address or --address-file, not both.")
    if address_file:
        address = read_password(address_file)
    if not address and not (sys.stdin.isatty() and (address := getpass.getpass("Address: "))):
        raise InputError(f"There is no address. Give it after {after}, or with --address-file.")
    return address


@notify_app.command("list")
def show(folder: SiteFolder) -> None:
    """List the targets.

    Examples:
      viewfuse notify list site
    """
    from fusion_server.notify.notifier import whereabouts

    notifications = Site(folder).read_config().notifications
    width = max(map(len, notifications.targets), default=0)
    for name, target in notifications.targets.items():
        print(f"{name:{width}}  {target.kind:7}  {whereabouts(target)}  ({_limits(target)})")
    for server, beat in notifications.heartbeats.items():
        print(f"heartbeat of {server}: secrets/{beat.url_secret}, every {beat.interval_s:g} s")
    if not width and not notifications.heartbeats:
        print("There are none. Add one with `viewfuse notify add`.", file=sys.stderr)


def _limits(target: Target) -> str:
    facts = [", ".join(target.scenes or ["all scenes"])]
    if target.reasons:
        facts.append(f"only {', '.join(target.reasons)}")
    if target.escalate_after_s:
        facts.append(f"if not acknowledged for {duration(target.escalate_after_s, 0)}")
    if isinstance(target, MqttConfig) and target.home_assistant:
        facts.append("Home Assistant")
    return "; ".join(facts)


@notify_app.command("test")
def send_test(
    folder: SiteFolder,
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Default: all.")] = None,
) -> None:
    """Send a test notice from this host. Exits with 1 if one is not delivered.

    Examples:
      viewfuse notify test site
      viewfuse notify test site pager
    """
    from fusion_server.notify import notifier
    from fusion_server.notify.notices import Sender
    from viewfuse.deployment.write import unreachable_targets
    from viewfuse.site.notifications import find_target

    site = Site(folder)
    config = site.read_config()
    chosen = {name: find_target(config, name)} if name else config.notifications.targets
    if not chosen:
        raise InputError("The site has no target to notify. Add one with `viewfuse notify add`.")
    server = next(iter(config.servers))
    sender = Sender(server, config.servers[server].console_link)
    failed, unreachable = [], unreachable_targets(site)
    for each, target in chosen.items():
        failure = unreachable.get(each) or notifier.send_test(site, each, target, sender)
        print(f"{each}: {f'not delivered. {failure}' if failure else 'delivered'}", flush=True)
        failed += [each] * bool(failure)
    if failed:
        raise ViewfuseError(f"The test did not reach {', '.join(failed)}.")


@notify_app.command("remove")
def remove(folder: SiteFolder, name: TargetName) -> None:
    """Remove a target, with its secrets and the notices that wait for it.

    Examples:
      viewfuse notify remove site pager
    """
    from viewfuse.site.notifications import remove_target

    remove_target(Site(folder), name)
    report_change(Site(folder), f"Removed {name}.")
