import time
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from zoneinfo import ZoneInfo

import pytest

from common.config.file import editing, entry
from common.config.site import SceneConfig
from common.errors import InputError
from fusion_server.store.database import Database
from fusion_server.store.flags import Flags
from fusion_server.store.overrides import Overrides, past_quiet_reason, quiet_state
from tests.support.pictured import open_event
from tests.support.plaza import run_here
from tests.support.processes import eventually
from tests.support.receivers import Receiver, add_webhook
from tests.support.scripted import make_site
from tests.support.stored import running_store
from viewfuse.cli.arming import parse_length

BERLIN = ZoneInfo("Europe/Berlin")
NOW = datetime(2027, 3, 26, 20, 0, tzinfo=BERLIN)
"""A Friday. The clocks go forward on the Sunday."""


@pytest.fixture
def site(tmp_path):
    return make_site(tmp_path / "site", {"plaza": ["north"], "yard": ["north"]}, trained=False)


@pytest.fixture
def clock(monkeypatch):
    def set_to(hours):
        monkeypatch.setattr(time, "time", lambda: NOW.timestamp() + 3600 * hours)
        return time.time()

    set_to(0)
    return set_to


def test_commands_quiet_a_stopped_or_running_server_and_are_audited(site, capsys):
    def run(*words):
        done = run_here(capsys, *(site.folder if word == "SITE" else word for word in words))
        assert done.returncode == 0, done.stderr
        return done.stdout

    def becomes(**reasons):
        eventually(lambda: {n: q.reason for n, q in store.quiet_states().items()} == reasons, "it")

    assert run("disarm", "SITE", "yard").startswith("yard: NOT ARMED, by shell:")
    with Receiver() as receiver:
        add_webhook(site, "pager", receiver.url, notices="event.raised")
        with running_store(site) as (service, store):
            assert store.quiet_state("yard").reason == "disarmed"
            open_event(service, "yard")()
            id = run("mute", "add", "SITE", "--for", "1h", "--reason", "Fire drill").split()[0]
            becomes(plaza="muted", yard="muted")
            open_event(service, "plaza")()
            assert "all scenes: muted from" in run("mute", "list", "SITE")
            run("mute", "remove", "SITE", id)
            run("arm", "SITE")
            becomes(plaza=None, yard=None)
            open_event(service, "yard")()
            eventually(receiver.taken, "the last event's notice")
            assert [event.quiet for event in store.events().events] == [None, "muted", "disarmed"]
            store.set_armed("plaza", False, "ann")
            actions = [entry.action for entry in store.audit_trail()[::-1] if entry.who != "ann"]
    assert len(receiver.taken()) == 1
    assert actions == ["disarmed", "planned a mute", "removed a mute", "armed", "armed"]
    assert "plaza: NOT ARMED, by ann, until it is armed" in run("mute", "list", "SITE")


def test_arming_by_hand_holds_until_the_schedule_changes_and_is_remembered(clock):
    schedule = {"time_zone": "Europe/Berlin", "armed": "18:00-07:00"}
    config, overrides = SceneConfig(cameras={"a": "x.mp4"}, schedule=schedule), Overrides(len)
    asked = Flags(), overrides, "yard", config

    def reasons(*hours):
        return [quiet_state(*asked, NOW.timestamp() + 3600 * h).reason for h in hours]

    overrides.set_armed("yard", config, False, "ann")
    assert reasons(0, 10, 12, 22.1) == ["disarmed", "disarmed", "disarmed", None]
    clock(0.5)
    overrides.set_armed("yard", config, True, "ann")
    assert reasons(0.2, 0.5) == [None, None], "a clock set back revives no disarming"
    past = [past_quiet_reason(*asked, NOW.timestamp() + 3600 * h) for h in (-0.1, 0.2, 0.6)]
    assert past == [None, "disarmed", None]
    clock(16)
    overrides.set_armed("yard", config, True, "ann")
    assert reasons(16, 23, 36) == [None, None, "disarmed"]
    overrides.plan_mute("", time.time() + 3600, time.time() + 7200, "Concert", "ann")
    assert reasons(16.9, 17, 18) == [None, "muted", None]


def mute(capsys, site, options):
    with editing(site.config_path) as document:
        for scene, zone in (("plaza", "Europe/Berlin"), ("yard", "UTC")):
            entry(document, "scenes", scene)["time_zone"] = zone
    return run_here(capsys, "mute", "add", site.folder, "--reason", "Concert", *options.split())


@pytest.mark.parametrize(
    ("options", "start", "end"),
    [
        ("plaza --until 23:30", "26 19:00", "26 22:30"),
        ("plaza --from 22.00 --until 6:00", "26 21:00", "27 05:00"),
        ("plaza --from 08:00 --for 1h30m", "27 07:00", "27 08:30"),
        ("plaza --from 2027-03-27T22:00 --until 06:00", "27 21:00", "28 04:00"),
        ("--from 2027-03-29T10:00+02:00 --until 12:00Z", "29 08:00", "29 12:00"),
    ],
)
def test_a_mutes_times_are_the_scenes_local_time(site, capsys, clock, options, start, end):
    assert mute(capsys, site, options).returncode == 0
    overrides = Overrides(len)
    with closing(Database(site.server_state("main"))) as database, database.reading() as connection:
        overrides.load(connection)
    (planned,), utc = overrides.mutes(time.time()), partial(datetime.fromtimestamp, tz=UTC)
    assert [f"{utc(s):%d %H:%M}" for s in (planned.start_s, planned.end_s)] == [start, end]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("plaza", "either --until or --for"),
        ("gate --for 1h", 'no scene "gate"'),
        ("--until 23:00", "different time zones"),
        ("plaza --until 2027-03-28T02:30", "twice or never"),
        ("plaza --until 2027-02-30T10:00", "no such time"),
        ("plaza --until 03/04/2027", "Cannot read the time"),
        ("plaza --until 2027-03-01T10:00", "in the future"),
        ("plaza --for 100d", "up to 92 days"),
        ("plaza --from 9999-01-01T10:00 --for 1h", "within two years"),
    ],
)
def test_a_mute_that_is_unclear_is_refused(site, capsys, clock, options, complaint):
    refused = mute(capsys, site, options)
    assert refused.returncode
    assert complaint in refused.stderr


def test_a_length_of_time_needs_its_unit():
    typed = "90s", "5 min", "5M", "1h 30m", "1.5 hours", "2d"
    assert list(map(parse_length, typed)) == [90, 300, 300, 5400, 5400, 172_800]
    for text in ("5", "", "-1h", "3 months", "5ms", "1:30"):
        with pytest.raises(InputError, match="with its unit"):
            parse_length(text)
