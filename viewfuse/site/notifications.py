"""Adding and removing a site's webhooks and brokers, with their secrets kept out of the config."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from common.config.file import editing, entry, validate
from common.config.folder import Site
from common.config.notifications import (
    HeartbeatConfig,
    MqttConfig,
    WebhookConfig,
    check_web_address,
)
from common.config.site import SiteConfig
from common.errors import InputError
from common.settings import check_name
from fusion_server.notify.transport import tls_context
from fusion_server.notify.webhook import new_signing_secret

_FORMS = "https://HOST/PATH for a webhook, or mqtt://USER@HOST:PORT or mqtts://... for a broker"


def add_target(
    site: Site,
    name: str,
    address: str,
    ask_password: Callable[[str], str],
    *,
    scenes: Sequence[str] = (),
    certificate: Path | None = None,
) -> WebhookConfig | MqttConfig:
    """A webhook's address always goes to a secret file: no rule can tell a token from a path."""
    _check_name(name)
    address = address.strip()
    if address.lower().startswith(("mqtt://", "mqtts://")):
        section, (settings, secrets) = "mqtt", _broker(address, ask_password)
    else:
        section, settings, secrets = "webhooks", {}, _webhook_secrets(address)
    if scenes:
        settings["scenes"] = list(scenes)
    if certificate:
        tls_context(site, str(certificate.absolute()))
        secrets["certificate"] = certificate.read_text(errors="ignore").strip()
    with editing(site.config_path) as document:
        config = validate(document, site.config_path)
        if name in config.notifications.targets:
            raise InputError(f'"{name}" exists. Choose another name, or remove it first.')
        for scene in scenes:
            config.scene(scene)
        files = {key: _free_name(site, name, key) for key in secrets}
        settings |= files
        if certificate:
            settings["certificate"] = f"secrets/{files['certificate']}"
        entry(document, "notifications", section)[name] = settings
        config = validate(document, site.config_path)
        for key, secret in secrets.items():
            site.write_secret(files[key], secret)
    return config.notifications.targets[name]


def remove_target(site: Site, name: str) -> None:
    """Its secret files go too, unless something else uses them."""
    with editing(site.config_path) as document:
        before = validate(document, site.config_path)
        is_webhook = isinstance(find_target(before, name), WebhookConfig)
        section = entry(document, "notifications", "webhooks" if is_webhook else "mqtt")
        del section[next(key for key in section if str(key) == name)]
    _remove_unused_secrets(site, before)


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
    if certificate:
        tls_context(site, str(certificate.absolute()))
        secrets["certificate"] = certificate.read_text(errors="ignore").strip()
    with editing(site.config_path) as document:
        before = validate(document, site.config_path)
        server = _heartbeat_server(before, server)
        files = {key: _free_name(site, f"heartbeat-{server}", key) for key in secrets}
        settings: dict[str, Any] = {**files, "interval_s": interval_s}
        if certificate:
            settings["certificate"] = f"secrets/{files['certificate']}"
        entry(document, "notifications", "heartbeats")[server] = settings
        config = validate(document, site.config_path)
        for key, secret in secrets.items():
            site.write_secret(files[key], secret)
    _remove_unused_secrets(site, before)
    return config.notifications.heartbeats[server]


def remove_heartbeat(site: Site, server: str | None) -> None:
    with editing(site.config_path) as document:
        before = validate(document, site.config_path)
        if server not in before.notifications.heartbeats:
            server = _heartbeat_server(before, server)
        if server not in before.notifications.heartbeats:
            raise InputError(f'Server "{server}" has no heartbeat.')
        section = entry(document, "notifications", "heartbeats")
        del section[next(key for key in section if str(key) == server)]
    _remove_unused_secrets(site, before)


def _heartbeat_server(config: SiteConfig, server: str | None) -> str:
    if server is None and len(config.servers) == 1:
        return next(iter(config.servers))
    if server is None or server not in config.servers:
        raise InputError(
            f"Each server has a heartbeat of its own. Give --server: {', '.join(config.servers)}."
        )
    return server


def _remove_unused_secrets(site: Site, before: SiteConfig) -> None:
    for secret in _secrets_in_use(before) - _secrets_in_use(site.read_config()):
        site.secret_path(secret).unlink(missing_ok=True)


def find_target(config: SiteConfig, name: str) -> WebhookConfig | MqttConfig:
    _check_name(name)
    targets = config.notifications.targets
    if name not in targets:
        known = ", ".join(targets) or "none"
        raise InputError(f'The site has no webhook or broker "{name}". It has: {known}.')
    return targets[name]


def _check_name(name: str) -> None:
    try:
        check_name(name)
    except ValueError as error:
        # The text is not repeated: it may be an address with a token, in the wrong place.
        raise InputError(f"Give the webhook or broker a name, like pager: {error}.") from None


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


def _free_name(site: Site, target: str, setting: str) -> str:
    purpose = {"secret": "password", "url_secret": "address"}.get(setting, setting)
    stem = f"notify-{target[:36]}-{purpose.removesuffix('_secret')}"
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(name for name in names if not site.secret_path(name).exists())


def _secrets_in_use(config: SiteConfig) -> set[str]:
    webhooks, brokers = config.notifications.webhooks.values(), config.notifications.mqtt.values()
    cameras = config.cameras().values()
    names = {camera.secret for camera in cameras} | {broker.secret for broker in brokers}
    names |= {name for hook in webhooks for name in (hook.url_secret, hook.signing_secret)}
    certificates = [Path(camera.certificate or "") for camera in cameras]
    certificates += [Path(t.certificate or "") for t in config.notifications.targets.values()]
    for heartbeat in config.notifications.heartbeats.values():
        names.add(heartbeat.url_secret)
        certificates.append(Path(heartbeat.certificate or ""))
    names |= {path.name for path in certificates if path.parent == Path("secrets")}
    return {name for name in names if name}
