from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from common.config.sources import Cut, needs_password, parse_cut, split_password, with_password
from common.errors import InputError

PASSWORD = "p@ss:w/rd#?%$ x"
ENCODED = quote(PASSWORD, safe="")


@pytest.mark.parametrize(
    ("address", "public", "password"),
    [
        (f"rtsp://admin:{ENCODED}@cam:554/1", "rtsp://admin@cam:554/1", PASSWORD),
        ("RTSP://admin:p@ss@cam/1", "rtsp://admin@cam/1", "p@ss"),
        ("rtsp://me@home:pw@[::1]:554/1", "rtsp://me%40home@[::1]:554/1", "pw"),
        ("rtsp://admin@cam/1?channel=2", "rtsp://admin@cam/1?channel=2", None),
        (
            f"http://cam/flv?user=a&password={ENCODED}&x=1",
            "http://cam/flv?user=a&password={password}&x=1",
            PASSWORD,
        ),
        (
            f"http://cam/flv?user=a&Password={PASSWORD}",
            "http://cam/flv?user=a&Password={password}",
            PASSWORD,
        ),
        (
            "rtsp://cam/user=a_password=pw_channel=1",
            "rtsp://cam/user=a_password={password}_channel=1",
            "pw",
        ),
        ("http://cam/flv?password={password}", "http://cam/flv?password={password}", None),
        ("http://nvr/mjpg/a?user=me&pw=p@ss", "http://nvr/mjpg/a?user=me&pw={password}", "p@ss"),
        ("http://nvr/a?apikey=0123abcd&key=1", "http://nvr/a?apikey={password}&key=1", "0123abcd"),
        (
            "rtsps://nvr:7441/abcd1234?enableSrtp",
            "rtsps://nvr:7441/{password}?enableSrtp",
            "abcd1234",
        ),
        ("rtsp://nvr:9/aB3dE6gH9jK2mN5p", "rtsp://nvr:9/{password}", "aB3dE6gH9jK2mN5p"),
        ("rtsp://cam/h264Preview_01_sub", "rtsp://cam/h264Preview_01_sub", None),
        ("rtsp://me@cam/1?key=0123abcd", "rtsp://me@cam/1?key=0123abcd", None),
    ],
)
def test_a_password_is_taken_out_of_an_address(address, public, password):
    assert split_password(address) == (public, password)


@pytest.mark.parametrize(
    "address",
    [
        f"rtsp://admin:{PASSWORD}@cam/1",
        "rtsp://admin:hunter2/cam/1",
        "rtsp://admin:hunter2@cam/1?password=hunter3",
        "ftp://admin:hunter2@cam/1",
        "rtsp://admin:hunter2@/1",
    ],
)
def test_an_unclear_address_is_refused_without_being_repeated(address):
    with pytest.raises(InputError) as refusal:
        split_password(address)
    assert "hunter" not in str(refusal.value)
    assert "p@ss" not in str(refusal.value)


def test_reolink_gets_its_password_unencoded():
    address = "https://cam/flv?port=1935&app=bcs&user=a&password={password}"
    assert with_password(address, "@$*~_-+=!?.,:;'()[]").endswith("=@$*~_-+=!?.,:;'()[]")
    assert with_password(address, "a b\r\n").endswith("=a%20b%0D%0A")


@given(st.text(st.characters(codec="utf-8"), min_size=1).filter(lambda text: "_" not in text))
def test_any_password_goes_in_and_comes_out_again(password):
    for public in ("rtsp://admin@cam/1", "http://cam/flv?password={password}&user=a"):
        assert needs_password(public)
        assert split_password(with_password(public, password)) == (public, password)
    assert unquote(urlsplit(with_password("rtsp://admin@cam/1", password)).password) == password


@pytest.mark.parametrize(
    ("text", "cut"),
    [
        ("a.mp4", Cut(Path("a.mp4"))),
        ("a.mp4@5-9", Cut(Path("a.mp4"), 5, 9)),
        ("a@b/c@346-", Cut(Path("a@b/c"), 346, None)),
        ("a@-9", Cut(Path("a"), 0, 9)),
    ],
)
def test_cuts(text, cut):
    assert parse_cut(text) == cut


def test_a_file_whose_name_looks_like_a_cut_is_that_file(tmp_path):
    (tmp_path / "gate@1-2").touch()
    assert parse_cut("gate@1-2", tmp_path) == Cut(tmp_path / "gate@1-2")
