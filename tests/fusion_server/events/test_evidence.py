import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from common.config.file import camera_entry, editing
from common.config.folder import CameraId
from common.link.messages import EvidencePiece, Ping
from fusion_server.events.evidence import (
    MAX_REQUESTS_PER_S,
    RING_S,
    EvidenceFetcher,
    LivePictures,
    Transfers,
)
from fusion_server.scoring.scene import Scene
from fusion_server.store.evidence_files import Failed, Received
from fusion_server.store.records import Evidence, NoPictureError
from tests.support.processes import eventually
from tests.support.scripted import ScriptedEdge
from tests.support.stored import (
    JPEG,
    MP4,
    made_up_event,
    made_up_evidence,
    pieces,
    raise_event,
    running_store,
)

NORTH, EAST = CameraId("plaza", "north"), CameraId("plaza", "east")


class Asked:
    """One request of north's, and what came of it."""

    def __init__(self, kind):
        self.outcomes = []
        self.transfers = Transfers(lambda _camera, request: setattr(self, "request", request))
        assert self.transfers.ask(NORTH, kind, (100, 110), 0, self.outcomes.append)

    def send(self, index, data=b"", *, camera=NORTH, now_s=0, last=False, **fields):
        fields = {"request": self.request.request, "start_s": 100.5, **fields}
        self.transfers.take(
            camera, EvidencePiece(index=index, data=data, last=last, **fields), now_s
        )


def test_pieces_count_only_from_the_camera_and_request_that_were_asked():
    asked = Asked("clip")
    asked.send(0, MP4 + b"east", camera=EAST, last=True)
    asked.send(0, MP4 + b"stale", request=asked.request.request + 1, last=True)
    for index, data in enumerate([b"", MP4, b"north", b"after the end"]):
        asked.send(index, data, last=index >= 2)
    assert asked.outcomes == [Received([b"", MP4, b"north"], 100.5)]


@pytest.mark.parametrize(
    ("sent", "complaint"),
    [
        ([(0, b"<html><script>")], "no JPEG"),
        ([(0, b"")], "no JPEG"),
        ([(0, JPEG), (2, b"x")], "was lost"),
        ([(index, JPEG + bytes(65_000)) for index in range(70)], "larger than 4 MB"),
    ],
)
def test_a_bad_answer_ends_its_transfer(sent, complaint):
    asked = Asked("picture")
    for index, data in sent:
        asked.send(index, data, last=index == sent[-1][0])
    [outcome] = asked.outcomes
    assert complaint in outcome.reason


def test_an_edge_that_drips_for_ever_is_cut_off():
    asked = Asked("clip")
    for second in range(200):
        asked.send(second, now_s=second)
        asked.transfers.expire(second)
    assert asked.outcomes == [Failed("Its edge did not answer in time.", answered=False)]


def test_all_transfers_together_are_bounded_and_give_their_memory_back(monkeypatch):
    monkeypatch.setattr("fusion_server.events.evidence.MAX_HELD_BYTES", 100_000)
    asked = Asked("clip")
    asked.send(0, MP4 + bytes(60_000))
    asked.send(1, bytes(60_000))
    asked.transfers.ask(NORTH, "clip", (100, 110), 0, asked.outcomes.append)
    asked.send(0, MP4 + bytes(60_000), last=True, start_s=1e300)
    assert "too many" in asked.outcomes[0].reason
    assert asked.outcomes[1].start_s == 100


def gather(site, kind, end_s, *, from_s=100.5, away_until_s=0, answer=made_up_evidence):
    """Play an event from 100 s to `end_s`. Gives each request's time and span, and the result."""
    scene, asked, waiting = Scene("yard", site.read_config().scene("yard")), [], []
    event = made_up_event("yard", 100.5, start_s=100, evidence=(Evidence("north", kind),))
    link = Transfers(lambda camera, request: waiting.append((camera, request)))
    fetcher = EvidenceFetcher(event, link, lambda _id, _file, received, done: done(received))
    for half in range(round(from_s * 2), 1000):
        now_s = half / 2
        if now_s >= away_until_s:
            scene.on_ping("north", Ping(sent_s=0), now_s)
        progress = {"end_s": min(now_s, end_s), "peak_s": 100.5 if now_s < 101 else 101.0}
        link.expire(now_s)
        if fetcher.advance(replace(event, closed=now_s > end_s + 2, **progress), scene, now_s):
            return asked, fetcher.conclude()[0]
        while waiting:
            camera, request = waiting.pop()
            asked.append((now_s, request.start_s, request.end_s))
            for piece in answer(request):
                link.take(camera, piece, now_s)
    raise AssertionError("it never ended")


@pytest.mark.parametrize(
    ("kind", "end_s", "requests"),
    [
        ("clip", 102, [(107.5, 95, 107)]),
        ("clip", 120, [(106, 95, 105.5), (125.5, 95, 125)]),
        ("clip", 300, [(106, 95, 105.5), (135.5, 95, 135)]),
        ("picture", 120, [(100.5, 100.5, 100.5), (102.5, 101, 101)]),
    ],
)
def test_evidence_is_asked_for_as_soon_as_the_edge_has_it(site, kind, end_s, requests):
    asked, evidence = gather(site, kind, end_s)
    assert asked == requests
    assert (evidence.state, evidence.start_s, evidence.until_s) == ("ready", *requests[-1][1:])


def test_an_absent_edge_is_waited_for_while_its_ring_may_hold_the_clip(site):
    assert gather(site, "clip", 102, away_until_s=140)[0] == [(140, 95, 107)]
    asked, evidence = gather(site, "clip", 102, away_until_s=160)
    assert (asked, evidence.state, evidence.note) == ([], "missing", "Its edge is not connected.")
    asked, evidence = gather(site, "clip", 102, from_s=400)
    assert (asked, evidence.state) == ([], "missing")
    assert "not running" in evidence.note


def test_a_refusal_is_asked_three_times_and_silence_until_the_ring_has_passed(site):
    def refuse(request):
        return [EvidencePiece(request=request.request, index=0, last=True, refusal="no\x1b video")]

    asked, evidence = gather(site, "clip", 102, answer=refuse)
    assert (len(asked), evidence.state, evidence.note) == (3, "missing", "No video.")
    asked, evidence = gather(site, "picture", 102, answer=lambda request: ())
    assert evidence.state == "missing"
    assert 140 < asked[-1][0] <= 101 + RING_S


def test_an_early_clip_is_not_given_up_for_one_that_lacks_the_beginning(site):
    def answer(request):
        late = request.model_copy(update={"start_s": 110.0})
        return pieces(late, MP4 + b"late") if request.end_s > 110 else pieces(request, MP4)

    _, evidence = gather(site, "clip", 120, answer=answer)
    assert (evidence.state, evidence.start_s, evidence.size) == ("ready", 95, len(MP4))


def test_a_wall_of_live_pictures_is_held_to_one_rate():
    asked = []
    live = LivePictures(
        lambda camera, kind, done: asked.append(done(Failed("None.", answered=True)))
    )
    started_s = time.monotonic()
    for number in range(200):
        with pytest.raises(NoPictureError):
            live.get(CameraId("plaza", str(number)))
    assert 0 < len(asked) <= MAX_REQUESTS_PER_S * (1 + int(time.monotonic() - started_s))


@pytest.mark.live
def test_viewers_share_live_pictures_and_a_private_camera_is_never_asked(site):
    with editing(site.config_path) as document:
        camera_entry(document, EAST)["pictures"] = False
    north, east = [], []
    with (
        running_store(site) as (service, store),
        ScriptedEdge(site, str(NORTH), answer=lambda r: north.append(r) or made_up_evidence(r)),
        ScriptedEdge(site, str(EAST), answer=lambda r: east.append(r) or made_up_evidence(r)),
    ):
        eventually(lambda: all(c.up for c in service.status().scenes[0].cameras), "edges are up")
        started_s = time.monotonic()
        with ThreadPoolExecutor(20) as pool:
            pictures = list(pool.map(lambda _: store.live_picture(*NORTH), range(200)))
        assert all(picture.jpeg.startswith(JPEG) for picture in pictures)
        assert len(north) <= 1 + 2 * (time.monotonic() - started_s)
        store.live_picture(*NORTH, flow=False)
        assert (north[0].flow, north[-1].kind, north[-1].flow) == (True, "live", False)
        with pytest.raises(NoPictureError, match="no pictures"):
            store.live_picture(*EAST)
        with pytest.raises(NoPictureError, match="not connected"):
            store.live_picture("yard", "north")

        raise_event(service, "plaza", ago_s=10)
        [event] = eventually(lambda: [e for e in store.export() if e.settled], "it is settled")
        assert [e.state for e in event.evidence] == ["ready", "ready", "private", "private"]
        assert event.cover == event.evidence[0]
        clip = store.evidence_path(store.event(event.id), "north", "clip").read_bytes()
        assert clip == MP4 + f" {event.start_s - 5:.2f} {event.end_s + 5:.2f} ".encode() + bytes(
            150_000
        )
        assert east == []
