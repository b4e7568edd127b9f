"""From a target's settings to its transport, and sending it a test."""

from contextlib import closing
from urllib.parse import urlsplit

from common.config.folder import Site
from common.config.notifications import MqttConfig, WebhookConfig
from common.config.site import endpoint
from common.errors import InputError
from fusion_server.notify.mqtt import MqttTransport, States
from fusion_server.notify.notices import Sender, of_test
from fusion_server.notify.transport import DeliveryError, Transport
from fusion_server.notify.webhook import WebhookTransport

Target = WebhookConfig | MqttConfig


def transport_for(
    site: Site, name: str, target: Target, server: str, states: States | None = None
) -> Transport:
    if isinstance(target, WebhookConfig):
        return WebhookTransport(site, target)
    return MqttTransport(site, name, target, server, states)


def whereabouts(target: Target) -> str:
    """Safe to show: even a host's name can be a secret."""
    if isinstance(target, MqttConfig):
        return endpoint(target.host, target.broker_port)
    return urlsplit(target.url).netloc if target.url else f"secrets/{target.url_secret}"


def send_test(site: Site, name: str, target: Target, sender: Sender) -> str:
    """Over a connection of its own, past the outbox. Returns why it failed, or nothing."""
    try:
        with closing(transport_for(site, name, target, sender.server)) as transport:
            transport.send(of_test(sender))
    except (DeliveryError, InputError) as error:
        return str(error)
    return ""
