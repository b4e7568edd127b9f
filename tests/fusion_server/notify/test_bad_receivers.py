"""Receivers that drip, home-made certificate authorities, and errors in a transport."""

import socket
import ssl
import subprocess
import threading
from contextlib import closing, suppress

import pytest

from common.runtime.worker import worker_faults
from fusion_server.notify import notices, webhook
from fusion_server.notify.delivery import DeliveryWorker, Outbox
from fusion_server.notify.notifier import send_test
from fusion_server.store.database import Database
from fusion_server.store.writer import DatabaseWriter
from tests.support.needs import program
from tests.support.processes import eventually
from tests.support.receivers import Receiver, add_webhook
from tests.support.scripted import make_site
from tests.support.stored import made_up_event

SENDER = notices.Sender("main", "http://console")


@pytest.fixture
def site(tmp_path):
    return make_site(tmp_path / "site", {"plaza": ["north"]}, trained=False)


def failure_of(site, name):
    return send_test(site, name, site.read_config().notifications.targets[name], SENDER)


@pytest.mark.parametrize("drop", [b"a", b"HTTP/1.1 102 Processing\r\n\r\n"])
def test_an_answer_that_drips_for_ever_fails_the_attempt(site, monkeypatch, drop):
    monkeypatch.setattr(webhook, "TIMEOUT_S", 0.5)
    done = threading.Event()

    def drip():
        with suppress(OSError), listener.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 200 OK\r\nx-slow: " * (drop == b"a"))
            while not done.wait(0.05):
                connection.sendall(drop)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=drip, daemon=True).start()
        add_webhook(site, "slow", f"http://127.0.0.1:{listener.getsockname()[1]}/")
        assert "did not answer" in failure_of(site, "slow")
        done.set()


def test_an_authority_without_optional_extensions_is_trusted_and_names_are_still_checked(
    site, tmp_path, monkeypatch
):
    usual = ssl.create_default_context

    def as_from_python_3_13(**options):
        context = usual(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_from_python_3_13)
    key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    for command in (
        f"req -x509 {key} -extensions v3_ca -subj /CN=home -keyout ca.key -out ca.pem",
        f"req -x509 {key} -subj /CN=other -keyout other.key -out other.pem",
        f"req {key} -subj /CN=localhost -keyout own.key -out own.csr",
        "x509 -req -in own.csr -CA ca.pem -CAkey ca.key -CAcreateserial -out own.pem",
    ):
        arguments = [program("openssl"), *command.split()]
        subprocess.run(arguments, cwd=tmp_path, check=True, capture_output=True)
    with Receiver(certificate=tmp_path / "own.pem") as receiver:
        by_name = receiver.url.replace("127.0.0.1", "localhost")
        add_webhook(site, "right", by_name, certificate=str(tmp_path / "ca.pem"))
        add_webhook(site, "by-number", receiver.url, certificate=str(tmp_path / "ca.pem"))
        add_webhook(site, "other", by_name, certificate=str(tmp_path / "other.pem"))
        assert failure_of(site, "right") == ""
        assert "names another host" in failure_of(site, "by-number")
        assert "not trusted" in failure_of(site, "other")
    assert len(receiver.taken()) == 1


def test_a_notice_that_breaks_its_transport_stops_no_later_one(tmp_path):
    bad, good = (notices.of_event(SENDER, made_up_event("plaza", time_s)) for time_s in (1e9, 2e9))
    sent = []

    class Fragile:
        def send(self, notice):
            sent.append({good.id: good}[notice.id])

        def keep_alive(self):
            return False

        def close(self):
            pass

    with closing(Database(tmp_path)) as database, closing(DatabaseWriter(database)) as writer:
        delivery_worker = DeliveryWorker("pager", Outbox("pager", writer), Fragile())
        delivery_worker.post([bad, good])
        eventually(lambda: sent == [good], "the later notice")
        assert "notifying pager hit an unexpected KeyError" in worker_faults()
        delivery_worker.stop(at_once=True)
        delivery_worker.join()
