"""Adding and removing a site's notification targets, with their secrets kept out of the config."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from common.config.file import editing, entry, validate
from common.config.folder import Site
from common.config.notifications import (
    SECTIONS,
    HeartbeatConfig,
    Target,
    TargetKind,
    check_web_address,
)
from common.config.site import SiteConfig
from common.errors import InputError
from common.settings import check_name
from fusion_server.notify.notices import tls_context
from fusion_server.notify.webhook import new_signing_secret
from viewfuse.site.editing import PendingSecrets, delete_entry, delete_unused_secrets

_FORMS = (
    "https://HOST/PATH for a webhook, mqtt://USER@HOST:PORT or mqtts://... for a broker, or an "
    "Apprise address such as tgram://TOKEN/CHAT"
)
# Teams, Google Chat, Discord and Slack. Most of them drop or refuse a webhook's JSON.
_CHAT_ADDRESS = re.compile(
    r"https://([\w.-]+\.)?(logic\.azure\.\w+|(power|apps)platform\.[\w.]+|webhook\.office\.com"
    r"|chat\.googleapis\.com|discord(app)?\.com|hooks\.slack\.com(?=/services/))[:/]",
    re.IGNORECASE,
)


def add_target(
    site: Site,
    name: str,
    address: str,
    ask_password: Callable[[str], str],
    *,
    scenes: Sequence[str] = (),
    certificate: Path | None = None,
    kind: TargetKind | None = None,
    **options: object,
) -> Target:
    """An address always goes to a secret file: no rule can tell a token from a path.

    `kind` follows from the address unless it is given. `options` are further settings.
    """
    _check_name(name)
    address = address.strip()
    kind = kind or _kind_of(address)
    if options.get("home_assistant") and kind != "mqtt":
        raise InputError("--home-assistant needs its broker's address, as mqtt://USER@HOST.")
    if kind == "mqtt":
        settings, secrets = _broker(address, ask_password)
    elif kind == "apprise":
        settings, secrets = {}, _apprise_secrets(address)
    else:
        settings, secrets = {}, _webhook_secrets(address)
        options.pop("pictures", None)  # A webhook gets none anyway.
    settings |= {key: value for key, value in options.items() if value is not None}
    if scenes:
        settings["scenes"] = list(scenes)
    with editing(site.config_path) as document:
        config = validate(document, site.config_path)
        if name in config.notifications.targets:
            raise InputError(f'"{name}" exists. Choose another name, or remove it first.')
        for scene in scenes:
            config.scene(scene)
        pending = PendingSecrets(site)
        settings |= _secret_settings(site, pending, name, secrets, certificate)
        entry(document, "notifications", SECTIONS[kind])[name] = settings
        config = validate(document, site.config_path)
        pending.write()
    return config.notifications.targets[name]


def remove_target(site: Site, name: str) -> None:
    """Its secret files go too, unless something else uses them."""
    with editing(site.config_path) as document:
        before = validate(document, site.config_path)
        section = entry(document, "notifications", SECTIONS[find_target(before, name).kind])
        delete_entry(section, name)
    delete_unused_secrets(site, before)


def set_heartbeat(
    site: Site,
    server: str | None,
    address: str,
    interval_s: float,
    certificate: Path | None = None,
) -> HeartbeatConfig:
    """Replaces the server's earlier heartbeat, if it has one."""
    try:
        secrets = {"url_secret": check_web_address(address.strip())}
    except ValueError:
        raise InputError("That is no address. Write https://HOST/PATH.") from None
    with editing(site.config_path) as document:
        before = validate(document, site.config_path)
        server = _heartbeat_server(before, server)
        pending = PendingSecrets(site)
        files = _secret_settings(site, pending, f"heartbeat-{server}", secrets, certificate)
        entry(document, "notifications", "heartbeats")[server] = {**files, "interval_s": interval_s}
        config = validate(document, site.config_path)
        pending.write()
    delete_unused_secrets(site, before)
    return config.notifications.heartbeats[server]


def remove_heartbeat(site: Site, server: str | None) -> None:
    with editing(site.config_path) as document:
        before = validate(document, site.config_path)
        if server not in before.notifications.heartbeats:
            server = _heartbeat_server(before, server)
        if server not in before.notifications.heartbeats:
            raise InputError(f'Server "{server}" has no heartbeat.')
        delete_entry(entry(document, "notifications", "heartbeats"), server)
    delete_unused_secrets(site, before)


def _heartbeat_server(config: SiteConfig, server: str | None) -> str:
    if server is None and len(config.servers) == 1:
        return next(iter(config.servers))
    if server is None or server not in config.servers:
        raise InputError(
            f"Each server has a heartbeat of its own. Give --server: {', '.join(config.servers)}."
        )
    return server


def find_target(config: SiteConfig, name: str) -> Target:
    _check_name(name)
    targets = config.notifications.targets
    if name not in targets:
        known = ", ".join(targets) or "none"
        raise InputError(f'The site has no notification target "{name}". It has: {known}.')
    return targets[name]


def _check_name(name: str) -> None:
    try:
        check_name(name)
    except ValueError as error:
        # The text is not repeated: it may be an address with a token, in the wrong place.
        raise InputError(f"Give the target a name, like pager: {error}.") from None


def _kind_of(address: str) -> TargetKind:
    scheme = address.lower().partition("://")[0]
    if scheme in ("mqtt", "mqtts"):
        return "mqtt"
    is_web = scheme in ("http", "https") and not _CHAT_ADDRESS.match(address)
    return "webhook" if is_web or "://" not in address else "apprise"


def _apprise_secrets(address: str) -> dict[str, str]:
    from fusion_server.notify.apprise_process import UNUSABLE, service_at

    if not address.isprintable() or service_at(address) is None:
        raise InputError(f"{UNUSABLE} For a receiver of your own, give --kind webhook.")
    return {"url_secret": address}


def _webhook_secrets(address: str) -> dict[str, str]:
    try:
        return {"url_secret": check_web_address(address), "signing_secret": new_signing_secret()}
    except ValueError:
        raise InputError(f"That is no address. Write {_FORMS}.") from None


def _broker(
    address: str, ask_password: Callable[[str], str]
) -> tuple[dict[str, Any], dict[str, str]]:
    try:
        parts = urlsplit(address)
        port = parts.port
    except ValueError:
        parts = None
    # A password with a bare / ? or # ends the host early, and its rest would be taken for a topic.
    if parts is None or not parts.hostname or parts.query or parts.fragment or "@" in parts.path:
        raise InputError(
            "Write a broker as mqtt://USER@HOST:PORT/TOPIC, or mqtts:// for TLS, and give its "
            "password with --password-file."
        )
    user = unquote(parts.username or "")
    given = {
        "host": parts.hostname,
        "port": port,
        "tls": parts.scheme == "mqtts",
        "user": user,
        "topic": unquote(parts.path.strip("/")),
    }
    settings = {key: value for key, value in given.items() if value}
    if not user:
        return settings, {}
    password = unquote(parts.password or "") or ask_password(f"{user}@{parts.hostname}")
    return settings, {"secret": password}


def _secret_settings(
    site: Site, pending: PendingSecrets, target: str, secrets: dict[str, str], pem: Path | None
) -> dict[str, str]:
    """Add a target's secrets and certificate to `pending`. Returns the settings that name them."""
    stem = f"notify-{target[:36]}"
    purposes = {"secret": "password", "url_secret": "address", "signing_secret": "signing"}
    files = {key: pending.add(f"{stem}-{purposes[key]}", value) for key, value in secrets.items()}
    if pem:
        tls_context(site, str(pem.absolute()))
        text = pem.read_text(errors="ignore").strip()
        files["certificate"] = f"secrets/{pending.add(f'{stem}-certificate', text)}"
    return files
