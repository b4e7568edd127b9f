"""Requests over a real socket pair."""

import math
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Protocol

import pytest

from common.errors import InputError, StorageError, ViewfuseError
from fusion_server.control import channel
from fusion_server.control.channel import ControlClient, ControlServer, NoAnswerError
from fusion_server.store.records import LivePicture, NotFoundError


class Requests(Protocol):
    def picture(self, size: int) -> LivePicture: ...
    def note(self, text: str) -> str: ...
    def fail(self, kind: str) -> None: ...
    def wait(self) -> bool: ...


class Handler:
    def __init__(self):
        self.notes, self.waiting, self.released = [], threading.Event(), threading.Event()

    def picture(self, size):
        return LivePicture(b"\xff\n" * size, math.inf)

    def note(self, text):
        self.notes.append(text)
        return text

    def fail(self, kind):
        raise {"missing": NotFoundError, "disk": StorageError, "bug": KeyError}[kind]("the cause")

    def wait(self):
        self.waiting.set()
        return self.released.wait(60)


@pytest.fixture
def ends():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        yield ours, theirs


@pytest.fixture
def handler():
    return Handler()


@pytest.fixture
def requests(ends, handler):
    with closing(ControlServer(ends[0], {Requests: handler})):
        yield ControlClient(ends[1]).proxy(Requests)


def test_bytes_infinity_and_any_text_arrive(requests):
    assert requests.picture(500_000) == LivePicture(b"\xff\n" * 500_000, math.inf)
    assert requests.note(text="é\n\ud800") == "é\n?"


def test_an_error_keeps_its_kind_and_a_bug_keeps_its_text_to_the_log(requests):
    with pytest.raises(NotFoundError, match="the cause"):
        requests.fail("missing")
    with pytest.raises(ViewfuseError, match="the cause"):
        requests.fail("disk")
    with pytest.raises(ViewfuseError, match="Its log has the details"):
        requests.fail("bug")


def test_a_wrong_or_oversized_argument_never_reaches_the_handler(requests, handler):
    with pytest.raises(ViewfuseError, match="failed at this request"):
        requests.note(7)
    with pytest.raises(InputError, match="too large"):
        requests.note("x" * channel.MAX_REQUEST_BYTES)
    assert handler.notes == []


def test_a_slow_answer_delays_no_other(requests, handler):
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(requests.wait)
        handler.waiting.wait(60)
        assert requests.note("quick") == "quick"
        handler.released.set()
        assert slow.result()


def test_a_request_that_timed_out_is_not_run_later(ends, handler, monkeypatch):
    requests = ControlClient(ends[1]).proxy(Requests)
    with monkeypatch.context() as patch, pytest.raises(NoAnswerError):  # noqa: PT012
        patch.setattr(channel, "ACCEPT_TIMEOUT_S", 0.05)
        requests.note("stale")
    with closing(ControlServer(ends[0], {Requests: handler})):
        requests.note("fresh")
    assert handler.notes == ["fresh"]
    with pytest.raises(NoAnswerError):
        requests.note("after the end")
