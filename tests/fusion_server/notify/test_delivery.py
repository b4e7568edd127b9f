import json
import logging
import re
import socket
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from common.config.file import editing, entry
from fusion_server.notify import delivery, notices
from fusion_server.notify.notifier import Notifier
from fusion_server.notify.webhook import signature
from fusion_server.store.database import Database
from fusion_server.store.writer import DatabaseWriter
from tests.support.processes import eventually, free_port
from tests.support.receivers import SIGNING_SECRET, Mosquitto, Receiver, add_broker, add_webhook
from tests.support.rtsp import make_certificate
from tests.support.scripted import make_site
from tests.support.stored import made_up_event

PAGE = (Path(__file__).parents[3] / "docs/how-to/notifications.md").read_text()
PASSWORD = "p@ss:w/rd#?%$ x"
AVAILABILITY = "viewfuse/servers/main/availability"


def example(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(delivery, "FIRST_PAUSE_S", 0.05)
    monkeypatch.setattr(delivery, "LONGEST_PAUSE_S", 0.2)
    return make_site(tmp_path / "site", {"plaza": ["north"], "yard": ["north"]}, trained=False)


def payloads(states):
    return {scene: {"state": state} for scene, state in dict(states).items()}


@contextmanager
def notifying(site, states=None):
    with (
        closing(Database(site.folder)) as database,
        closing(DatabaseWriter(database)) as writer,
        closing(Notifier(site, "main", writer, lambda: payloads(states or {}))) as notifier,
    ):
        notifier.configure(site.read_config())
        with database.reading() as connection:
            notifier.resume(delivery.stored_notices(connection))

        def post(scene="plaza", event=None, **changes):
            event = replace(event or made_up_event(scene, time.time(), closed=False), **changes)
            rows, calls = notifier.address(notices.of_event(notifier.sender, event))
            writer.submit(rows).wait()
            for call in calls:
                call()
            return event

        yield notifier, post


def event_ids(receiver):
    return [notice["event"]["id"] for notice in receiver.taken()]


def test_the_signature_is_that_of_the_standard_webhooks_reference():
    secret, id = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", "msg_p5jXN8AQM9LWM0D4loKWxJek"
    signed = signature(secret, id, 1614265330, b'{"test": 2432232314}')
    assert signed == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


def test_the_documented_code_accepts_a_real_request_and_no_altered_one(site, monkeypatch):
    documented = {}
    exec(example("python"), documented)
    is_genuine = documented["is_genuine"]
    with Receiver() as receiver:
        add_webhook(site, "pager", receiver.url)
        with notifying(site) as (_, post):
            post()
            [request] = eventually(lambda: receiver.requests, "the request")
    secret = site.secret_path("signing").read_text()
    assert is_genuine(secret, request.headers, request.body)
    assert request.headers["webhook-id"] == request.notice["id"]
    assert not is_genuine(secret, request.headers, request.body.replace(b"plaza", b"yard"))
    assert not is_genuine("whsec_b3RoZXI=", request.headers, request.body)
    assert not is_genuine(secret, {}, request.body)
    monkeypatch.setattr(time, "time", lambda: request.time_s + 301)
    assert not is_genuine(secret, request.headers, request.body)


def test_the_documented_notice_is_what_is_sent(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1773454507.31)
    event = made_up_event("plaza", 1773454507.2, id="20260314-021507-9f2c41d7", closed=False)
    sender = notices.Sender("main", "https://console.example", {"plaza": "Europe/Berlin"})
    notice = notices.of_event(sender, event)
    assert json.loads(notice.body) == json.loads(example("json"))


def test_the_documented_settings_are_valid(site):
    site.config_path.write_text(site.config_path.read_text() + example("yaml"))
    assert list(site.read_config().notifications.targets) == ["pager", "home"]


def test_a_notice_is_retried_under_one_id_across_a_restart_and_then_never_again(site):
    with Receiver(lambda notice: 503) as receiver:
        add_webhook(site, "pager", receiver.url)
        with notifying(site) as (notifier, post):
            events = [post(), post()]
            eventually(lambda: len(receiver.requests) >= 3, "retries")
            assert notifier.states()[0].error == "It answered with status 503."
        assert len({request.body for request in receiver.requests}) == 1
        receiver.answer = lambda notice: 200
        with notifying(site) as (notifier, _):
            eventually(lambda: notifier.states()[0].delivered == 2, "delivery")
        with notifying(site) as (notifier, _):
            assert notifier.states()[0].waiting == 0
    assert event_ids(receiver) == [event.id for event in events]


def test_a_notice_that_is_always_rejected_blocks_only_its_own_ending(site):
    def answer(notice):
        return 400 if (notice["scene"], notice["type"]) == ("yard", "event.raised") else 200

    with Receiver(answer) as receiver:
        add_webhook(site, "pager", receiver.url)
        with notifying(site) as (notifier, post):
            post(event=post("yard"), closed=True)
            later = post("plaza")
            eventually(lambda: receiver.taken() and len(receiver.requests) > 4, "the later one")
            assert (event_ids(receiver), notifier.states()[0].waiting) == ([later.id], 2)


def test_a_receiver_that_asks_for_a_pause_gets_it(site):
    statuses = iter([429, 200, 200])
    with Receiver(lambda notice: next(statuses), headers={"retry-after": "1"}) as receiver:
        add_webhook(site, "pager", receiver.url)
        with notifying(site) as (notifier, post):
            post()
            eventually(lambda: notifier.states()[0].error, "the refusal")
            post()
            eventually(lambda: len(receiver.taken()) == 2, "delivery")
    assert receiver.requests[1].time_s - receiver.requests[0].time_s >= 1


def test_receivers_that_hang_delay_no_other(site):
    with socket.create_server(("127.0.0.1", 0)) as mute, Receiver() as receiver:
        add_webhook(site, "mute", f"http://127.0.0.1:{mute.getsockname()[1]}/")
        add_webhook(site, "pager", receiver.url, scenes="plaza", notices="event.raised")
        add_broker(site, "mute-broker", mute.getsockname()[1])
        with notifying(site) as (notifier, post):
            post("yard")
            post(closed=True)
            events = [post() for _ in range(3)]
            eventually(lambda: len(receiver.taken()) == 3, "delivery")
            assert event_ids(receiver) == [event.id for event in events]
            hanging = [(s.waiting, s.error) for s in notifier.states() if s.name != "pager"]
            assert hanging == [(5, ""), (5, "")]
            mute.close()


def test_an_outbox_drops_the_oldest_when_full_and_none_for_a_clock_set_forward(site, monkeypatch):
    monkeypatch.setattr(delivery, "MAX_NOTICES", 3)
    receiver = Receiver()
    add_webhook(site, "pager", receiver.url)
    with notifying(site) as (notifier, post):
        events = [post() for _ in range(5)]
        assert notifier.states()[0].dropped == 2
    with closing(Database(site.folder)) as database, database.writing() as connection:
        query = "UPDATE outbox SET made_s = made_s - 8 * 86400 WHERE subject = ?"
        connection.execute(query, (events[2].id,))
    with receiver, notifying(site) as (notifier, _):
        eventually(lambda: not notifier.states()[0].waiting, "delivery")
    assert event_ids(receiver) == [event.id for event in events[2:]]


def test_a_notice_that_waits_for_a_week_is_dropped(tmp_path):
    notice = notices.of_test(notices.Sender("main", ""))
    with closing(Database(tmp_path)) as database, closing(DatabaseWriter(database)) as writer:
        box = delivery.Outbox("pager", writer)
        box.add([notice])
        assert box.next(time.monotonic() + 6.9 * 86_400) == notice
        assert box.next(time.monotonic() + 7.1 * 86_400) is None
        assert (len(box), box.dropped) == (0, 1)


def test_a_fixed_target_keeps_its_outbox_and_a_removed_one_loses_it(site):
    add_webhook(site, "pager", f"http://127.0.0.1:{free_port()}/")
    add_webhook(site, "old", f"http://127.0.0.1:{free_port()}/")
    with Receiver() as receiver, notifying(site) as (notifier, post):
        event = post()
        with editing(site.config_path) as document:
            mended = {"url": receiver.url, "signing_secret": "signing"}
            entry(document, "notifications")["webhooks"] = {"pager": mended}
        notifier.configure(site.read_config())
        assert eventually(lambda: event_ids(receiver), "delivery") == [event.id]
    with closing(Database(site.folder)) as database, database.reading() as connection:
        assert delivery.stored_notices(connection) == {}


def test_each_failure_is_explained_without_the_address_or_key(site, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "fusion_server")
    certificate = make_certificate(tmp_path / "own.pem", "IP:127.0.0.1")
    with (
        Receiver(certificate=certificate) as secure,
        Receiver(lambda notice: 302, headers={"location": "/elsewhere"}) as plain,
    ):
        cases = {
            "closed": (f"http://ann:T0KEN@127.0.0.1:{free_port()}/T0KEN", "refused the connection"),
            "untrusted": (secure.url + "?key=T0KEN", "certificate is not trusted"),
            "not-tls": (plain.url.replace("http", "https") + "/T0KEN", "handshake failed"),
            "moved": (plain.url + "/T0KEN", "Redirects are not followed"),
            "no-scheme": ("127.0.0.1/T0KEN", "starts with https://"),
            "no-port": ("http://127.0.0.1:T0KEN/", "starts with https://"),
        }
        for name, (url, _) in cases.items():
            add_webhook(site, name, url)
        add_webhook(site, "trusted", secure.url, certificate=str(certificate))
        with notifying(site) as (notifier, post):
            post()
            eventually(lambda: all(s.error or s.delivered for s in notifier.states()), "attempts")
            said = {name: notifier.test(name) for name in [*cases, "trusted"]}
            states = notifier.states()
    assert said.pop("trusted") == ""
    assert all(cases[name][1] in failure for name, failure in said.items()), said
    assert "refused the connection" in caplog.text
    assert "T0KEN" not in f"{said}{states}{caplog.text}"
    assert SIGNING_SECRET not in f"{said}{states}{caplog.text}"
    assert {request.path for request in plain.requests} == {"/hook/T0KEN"}


@pytest.mark.parametrize("protocol", [5, 3])
def test_mqtt_with_tls_and_a_login_carries_notices_states_and_availability(
    site, tmp_path, protocol
):
    certificate = make_certificate(tmp_path / "broker.pem", "IP:127.0.0.1")
    broker = Mosquitto(tmp_path / "broker", password=PASSWORD, certificate=certificate)
    site.write_secret("broker", "mistyped")
    login = {"user": "viewfuse", "secret": "broker", "tls": True, "protocol": protocol}
    add_broker(site, "home", broker.port, certificate=str(certificate), **login)
    add_broker(site, "untrusting", broker.port, **login)
    add_broker(site, "plain", broker.port)
    states = {"plaza": "watching", "yard": "blind"}
    with broker.running(), broker.subscription() as messages:
        with notifying(site, states) as (notifier, post):
            event = post()
            assert "Check `user` and its password" in notifier.test("home")
            assert "certificate is not trusted" in notifier.test("untrusting")
            assert "`tls`" in notifier.test("plain")
            site.write_secret("broker", PASSWORD)
            eventually(lambda: len(dict(messages)) == 4, "the notice and the states")
            latest = dict(messages)
            assert json.loads(latest.pop("viewfuse/scenes/plaza/events"))["event"]["id"] == event.id
            assert latest == {
                AVAILABILITY: "online",
                "viewfuse/scenes/plaza/state": "watching",
                "viewfuse/scenes/yard/state": "blind",
            }
            assert notifier.test("home") == ""
            del states["yard"]
            eventually(lambda: dict(messages)["viewfuse/scenes/yard/state"] == "", "yard is gone")
            assert json.loads(dict(messages)["viewfuse/servers/main/test"])["type"] == "test"
        eventually(lambda: dict(messages)[AVAILABILITY] == "offline", "the farewell")
    assert [text for topic, text in messages if topic == AVAILABILITY] == ["online", "offline"]


def test_a_notice_that_the_broker_forbids_is_not_counted_as_delivered(site, tmp_path):
    broker = Mosquitto(tmp_path / "broker", rules="topic write viewfuse/servers/#\n")
    add_broker(site, "home", broker.port)
    with broker.running(), notifying(site) as (notifier, post):
        post()
        assert "Not authorized" in eventually(lambda: notifier.states()[0].error, "the refusal")
        assert (notifier.states()[0].waiting, notifier.states()[0].delivered) == (1, 0)


def test_a_broker_that_restarts_gets_the_states_again(site, tmp_path):
    broker = Mosquitto(tmp_path / "broker")
    add_broker(site, "home", broker.port)
    with notifying(site, {"plaza": "watching"}) as (notifier, _):
        for _ in range(2):
            with broker.running(), broker.subscription() as messages:
                eventually(lambda: dict(messages).get("viewfuse/scenes/plaza/state"), "the state")
                assert dict(messages)[AVAILABILITY] == "online"
            eventually(lambda: notifier.states()[0].error, "the loss is noticed")
            (broker.folder / "mosquitto.db").unlink()
