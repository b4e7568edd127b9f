import pytest

from common.config.file import editing
from common.errors import InputError
from tests.support.plaza import run_here
from tests.support.processes import free_port, viewfuse
from tests.support.receivers import Receiver
from tests.support.rtsp import make_certificate
from tests.support.scripted import make_site
from viewfuse.site.notifications import add_target, remove_target, set_heartbeat


@pytest.fixture
def site(tmp_path):
    return make_site(tmp_path / "site", {"plaza": ["north"]}, trained=False)


def never(login):
    raise AssertionError(f"asked for the password of {login}")


def test_a_webhook_is_added_tested_and_removed_and_its_token_is_never_shown(site, tmp_path):
    certificate = make_certificate(tmp_path / "own.pem", "IP:127.0.0.1")
    with Receiver(certificate=certificate) as receiver:
        (tmp_path / "address").write_text(f"\ufeff{receiver.url}/T0KEN \r\n")
        options = "--address-file", tmp_path / "address", "--certificate", certificate
        added = viewfuse("notify", "add", site.folder, "pager", *options)
        add_target(site, "dead", f"http://127.0.0.1:{free_port()}/T0KEN", never)
        tested = viewfuse("notify", "test", site.folder)
    listed = viewfuse("notify", "list", site.folder)
    assert (added.returncode, tested.returncode, listed.returncode) == (0, 1, 0)
    assert tested.stdout.startswith("pager: delivered\ndead: not delivered. It refused")
    assert "secrets/notify-pager-address" in listed.stdout
    assert [(r.path, r.notice["type"]) for r in receiver.requests] == [("/hook/T0KEN", "test")]
    shown = [text for run in (added, tested, listed) for text in (run.stdout, run.stderr)]
    assert "T0KEN" not in "".join(shown) + site.config_path.read_text()
    secrets = list((site.folder / "secrets").glob("notify-*"))
    assert [path.stat().st_mode & 0o777 for path in secrets] == [0o600] * 5

    assert viewfuse("notify", "remove", site.folder, "pager").returncode == 0
    remove_target(site, "dead")
    assert site.read_config().notifications.targets == {}
    assert not any(path.exists() for path in secrets)


def test_a_brokers_address_becomes_its_settings(site):
    asked = add_target(site, "a", "mqtts://ann@Broker.example/home/cams/", lambda login: login)
    pasted = add_target(site, "b", "mqtt://bo:p%40ss@127.0.0.1:1884", never, scenes=["plaza"])
    assert (asked.host, asked.broker_port, asked.topic) == ("broker.example", 8883, "home/cams")
    assert site.read_secret(asked.secret) == "ann@broker.example"
    assert (pasted.tls, pasted.broker_port, pasted.scenes) == (False, 1884, ("plaza",))
    assert site.read_secret(pasted.secret) == "p@ss"


@pytest.mark.parametrize(
    ("address", "kind"),
    [
        ("tgram://123456789:T0KEN/12345", "apprise"),
        ("https://chat.googleapis.com/v1/spaces/AAA/messages?key=K&token=T0KEN", "apprise"),
        (
            "https://a.logic.azure.com/workflows/ab12/triggers/manual/paths/invoke?sig=T0KEN",
            "apprise",
        ),
        ("https://hooks.slack.com/services/T01/B01/T0KEN", "apprise"),
        ("https://discord.com.example/T0KEN", "webhook"),
    ],
)
def test_a_chat_services_address_goes_to_apprise_and_stays_secret(site, capsys, address, kind):
    """Adding a target connects to nothing."""
    options = "--reason", "Person-Down,speed", "--escalate-after", "5m"
    runs = [run_here(capsys, "notify", "add", site.folder, "chat", address, *options)]
    runs.append(run_here(capsys, "notify", "list", site.folder))
    target = site.read_config().notifications.targets["chat"]
    assert (target.kind, site.read_secret(target.url_secret)) == (kind, address)
    assert "only person_down, speed; if not acknowledged for 5 min" in runs[1].stdout
    assert "T0KEN" not in f"{runs}{site.config_path.read_text()}"
    remove_target(site, "chat")
    assert not list(site.folder.glob("secrets/notify-*"))


@pytest.mark.parametrize(
    ("name", "address", "scenes", "complaint"),
    [
        ("https://hooks.example/T0KEN", "https://hooks.example", [], "a name"),
        ("pager", "hooks.example/T0KEN", [], "no address"),
        ("pager", "https://hooks.example/T0KEN", ["yard"], 'no scene "yard"'),
        ("chat", "tgarm://T0KEN/1", [], "Apprise cannot use"),
        ("home", "mqtt://ann:12/T0KEN@broker.example", [], "--password-file"),
        ("home", "mqtt://ann:T0KEN#1@broker.example", [], "--password-file"),
    ],
)
def test_a_bad_target_changes_nothing(site, name, address, scenes, complaint):
    before = site.config_path.read_text()
    with pytest.raises(InputError, match=complaint) as refusal:
        add_target(site, name, address, never, scenes=scenes)
    assert "T0KEN" not in str(refusal.value)
    assert site.config_path.read_text() == before
    assert not list(site.folder.glob("secrets/notify-*"))


@pytest.mark.parametrize(
    ("section", "settings", "complaint"),
    [
        ("webhooks", {"url": "https://h.example/?key=T0KEN", "signing_secret": "s"}, "url_secret"),
        ("webhooks", {"url": "https://a:T0KEN@h.example/", "signing_secret": "s"}, "url_secret"),
        ("webhooks", {"url_secret": "https://h.example/T0KEN", "signing_secret": "s"}, "a name"),
        ("webhooks", {"signing_secret": "s"}, "either"),
        ("mqtt", {"host": "mqtt://a:T0KEN@b.example"}, "the host alone"),
        ("mqtt", {"host": "b.example", "password": "T0KEN"}, "unknown key"),
        ("mqtt", {"host": "b.example", "topic": "a/#"}, "no . or #"),
        ("mqtt", {"host": "b.example", "certificate": "ca.pem"}, "tls: true"),
        ("mqtt", {"host": "b.example", "reasons": "fall"}, "person_down"),
        ("mqtt", {"host": "b.example", "home_assistant": True, "protocol": 3}, "protocol: 5"),
        ("apprise", {"url_secret": "tgram://T0KEN/1"}, "a name"),
        ("mqtt", {"host": "b.example", "scenes": "plazza"}, 'scene "plazza"'),
    ],
)
def test_the_config_refuses_secrets_and_slips(site, section, settings, complaint):
    with pytest.raises(InputError, match=complaint) as refusal, editing(site.config_path) as config:
        config["notifications"] = {section: {"one": settings}}
    assert "T0KEN" not in str(refusal.value)


def test_a_heartbeat_is_set_replaced_and_removed_and_its_address_is_never_shown(site, capsys):
    command = capsys, "notify", "heartbeat", site.folder
    runs = [run_here(*command, f"http://127.0.0.1:1/{t}", "--every", 20) for t in ("0LD", "T0KEN")]
    runs.append(run_here(capsys, "notify", "list", site.folder))
    heartbeat = site.read_config().notifications.heartbeats["main"]
    assert heartbeat.interval_s == 20
    assert site.read_secret(heartbeat.url_secret) == "http://127.0.0.1:1/T0KEN"
    assert (
        "T0KEN"
        not in "".join(run.stdout + run.stderr for run in runs) + site.config_path.read_text()
    )
    with pytest.raises(InputError, match="Give --server: main"):
        set_heartbeat(site, "other", "http://127.0.0.1:1/", 60)
    run_here(*command, "--remove")
    assert not list((site.folder / "secrets").glob("notify-*"))
