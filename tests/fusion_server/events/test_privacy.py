"""Privacy masks between the server and its edges, and deleting an event."""

import pytest

from common.config.folder import CameraId
from common.errors import InputError
from fusion_server.events.evidence import Transfers
from fusion_server.notify import home_assistant
from fusion_server.store.evidence_files import Received
from fusion_server.store.records import NotFoundError
from tests.support.history import made_up_moment, store_moments
from tests.support.pictured import blue_picture, open_event
from tests.support.processes import eventually
from tests.support.receivers import Mosquitto, Receiver, add_broker, add_webhook
from tests.support.scripted import ScriptedEdge, make_site
from tests.support.stored import made_up_evidence, running_store

NORTH = CameraId("yard", "north")
WINDOW = (((0.0, 0.0), (0.5, 0.0), (0.5, 0.5)),)


@pytest.mark.parametrize(
    ("asked", "answered", "blanked", "words"),
    [
        (WINDOW, WINDOW, True, None),
        ((), (), False, None),
        (WINDOW, WINDOW, False, "too old"),
        ((), WINDOW, True, "changed meanwhile"),
        ((), None, True, "changed meanwhile"),
    ],
)
def test_a_clip_is_taken_only_if_it_was_blanked_as_the_config_now_says(
    asked, answered, blanked, words
):
    requests, outcomes, config = [], [], {NORTH: asked}
    transfers = Transfers(lambda _, request: requests.append(request), config.get)
    assert transfers.ask(NORTH, "clip", (0.0, 5.0), 5.0, outcomes.append)
    assert requests[0].privacy_masks == asked
    config[NORTH] = answered
    for piece in made_up_evidence(requests[0]):
        transfers.take(NORTH, piece.model_copy(update={"blanked": blanked}), 5.0)
    [outcome] = outcomes
    assert words in outcome.reason if words else isinstance(outcome, Received)


def test_a_deleted_event_leaves_no_file_row_notice_or_retained_picture(tmp_path, monkeypatch):
    monkeypatch.setattr(home_assistant, "_PICTURE_CHECK_S", 0.2)
    site = make_site(tmp_path / "site", {"yard": ["north"]})
    state, topic = site.server_state("main"), "viewfuse/scenes/yard/picture"
    with Mosquitto(tmp_path / "broker").running() as broker, Receiver(lambda _: 503) as pager:
        add_broker(site, "home", broker.port, home_assistant=True)
        add_webhook(site, "pager", pager.url, notices="event.raised")
        with broker.subscription() as messages, running_store(site) as (service, store):
            with ScriptedEdge(site, "yard/north", answer=blue_picture):
                close = open_event(service, "yard")
                [event] = eventually(lambda: store.events().events, "the event")
                with pytest.raises(InputError, match="still being recorded"):
                    store.delete(event.id, "ada")
                close()
                eventually(lambda: store.event(event.id).settled, "its clip")
                eventually(lambda: dict(messages).get(topic), "the retained picture")
            near, far = (made_up_moment("yard", event.end_s + s, 0.8) for s in (4, -600))
            store_moments(state, [near, far])
            store.add_note(event.id, "It was Mrs Okonkwo", "ada")
            store.keep(event.id, True, "bea")
            with pytest.raises(InputError, match="bea chose to keep"):
                store.delete(event.id, "ada")
            store.keep(event.id, False, "ada")
            assert [t.waiting for t in store.targets() if t.name == "pager"] == [1]

            assert service.status().scenes[0].recent_events
            store.delete(event.id, "ada")
            eventually(lambda: not service.status().scenes[0].recent_events, "no headline")
            for gone in (event, near):
                with pytest.raises(NotFoundError):
                    store.event(gone.id)
                assert not list(state.rglob(gone.id))
            assert store.event(far.id)
            assert [t.waiting for t in store.targets() if t.name == "pager"] == [0]
            assert not any(b"Okonkwo" in file.read_bytes() for file in state.glob("events.sqlite*"))
            entry = store.audit_trail()[0]
            assert (entry.who, entry.action, entry.detail) == ("ada", "deleted an event", event.id)
            eventually(lambda: not dict(messages)[topic], "the broker's picture is deleted")
