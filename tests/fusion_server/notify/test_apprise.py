"""Messages for people, through real Apprise to servers on loopback."""

import base64
import logging
import socket
from contextlib import closing
from datetime import datetime
from zoneinfo import ZoneInfo

import psutil
import pytest

from common.config.file import editing, entry
from fusion_server.notify import apprise_transport, notices
from fusion_server.notify.failures import DeliveryError
from fusion_server.notify.notifier import transport_for
from tests.support.pictured import blue_picture, is_marked_blue, open_event
from tests.support.processes import eventually, free_port
from tests.support.receivers import Receiver, add_service, mail_server
from tests.support.rtsp import make_certificate
from tests.support.scripted import ScriptedEdge
from tests.support.stored import running_store


def test_mail_has_the_picture_and_local_time_and_a_service_that_refuses_pictures_gets_the_words(
    site,
):
    with editing(site.config_path) as document:
        entry(document, "scenes", "yard")["time_zone"] = "Asia/Tokyo"
    only = {"notices": "event.raised"}
    with (
        mail_server() as (port, mails),
        Receiver(lambda m: 413 if m["attachments"] else 200) as chat,
    ):
        add_service(
            site, "mail", f"mailto://127.0.0.1:{port}?from=a@b.example&to=c@b.example", **only
        )
        add_service(site, "chat", f"json://127.0.0.1:{chat.port}/T0KEN", **only)
        edge = ScriptedEdge(site, "yard/north", answer=blue_picture)
        with running_store(site) as (service, store), edge:
            eventually(lambda: edge.recipe, "the edge")
            open_event(service, "yard", "person_down")
            eventually(lambda: mails and chat.taken(), "both messages")
            (event,) = store.alarms().newest

            with editing(site.config_path) as document:
                entry(document, "scenes", "yard", "cameras", "north")["pictures"] = False
            context = service.observers[0].notice_context
            context.config = site.read_config
            assert context.latest_picture("yard") == b""
    local = f"{datetime.fromtimestamp(event.start_s, ZoneInfo('Asia/Tokyo')):%H:%M:%S} JST"
    (mail,), (refused, taken) = mails, (request.notice for request in chat.requests)
    assert mail["subject"] == taken["title"] == "yard: Person down"
    for text in (mail.get_body(["plain"]).get_content(), taken["message"]):
        assert local in text
        assert f"/events/{event.id}" in text
    (picture,) = mail.iter_attachments()
    assert is_marked_blue(picture.get_content())
    assert is_marked_blue(base64.b64decode(refused["attachments"][0]["base64"]))


def test_each_failure_is_explained_and_the_address_shows_nowhere(
    site, tmp_path, caplog, capfd, monkeypatch
):
    caplog.set_level(logging.DEBUG)
    own, other = (make_certificate(tmp_path / f"{n}.pem", "IP:127.0.0.1") for n in ("own", "other"))
    add_service(site, "chat", "json://127.0.0.1/", certificate=str(own))
    target = site.read_config().notifications.targets["chat"]
    notice = notices.of_test(notices.Sender("main", ""))

    def failure_at(address):
        site.write_secret("chat-address", address)
        with pytest.raises(DeliveryError) as failure:
            transport.send(notice)
        assert "T0KEN" not in str(failure.value)
        return str(failure.value)

    with (
        closing(transport_for(site, "chat", target, "main")) as transport,
        Receiver(certificate=own) as trusted,
        Receiver(certificate=other) as untrusted,
        Receiver(lambda _: 401) as refusing,
        socket.create_server(("127.0.0.1", 0)) as mute,
    ):
        assert "refused the connection" in failure_at(f"json://a:T0KEN@127.0.0.1:{free_port()}/")
        assert "refused the connection" in failure_at(
            f"mailto://a:T0KEN@127.0.0.1:{free_port()}?from=a@b.example"
        )
        assert "not trusted" in failure_at(f"jsons://127.0.0.1:{untrusted.port}/T0KEN")
        assert "status 401" in failure_at(f"json://127.0.0.1:{refusing.port}/T0KEN")
        assert "cannot use the address" in failure_at("nosuch://T0KEN")
        site.write_secret("chat-address", f"jsons://127.0.0.1:{trusted.port}/T0KEN")
        transport.send(notice)
        assert [request.path for request in trusted.requests] == ["/T0KEN"]

        (child,) = (c for c in psutil.Process().children() if "apprise" in " ".join(c.cmdline()))
        assert "T0KEN" not in f"{child.cmdline()}{list(child.environ().values())}"
        monkeypatch.setattr(apprise_transport, "ATTEMPT_S", 0.3)
        assert "did not answer" in failure_at(f"json://127.0.0.1:{mute.getsockname()[1]}/T0KEN")
        assert not child.is_running()
    assert "T0KEN" not in caplog.text + "".join(capfd.readouterr())
