import contextlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from common.config.file import MAX_BYTES, camera_entry, editing, entry, parse_config, read_config
from common.config.folder import CameraId, read_password
from common.errors import InputError

CLEAN = """\
# The square
scenes:
  plaza:
    cameras:
      north:  # on the church
        source: rtsp://admin@cam/1
        masks:
          - [[0, 0], [0.5, 0], [0, 0.5]]
      1: south.mp4
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / "viewfuse.yml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_config(path)

    return read


def test_defaults_keep_everything_on_loopback(read):
    config = read(CLEAN)
    server = config.servers["main"]
    assert {server.link_bind, server.metrics_bind, server.console_bind} == {"127.0.0.1"}
    assert (server.link_port, server.console_port, server.metrics_port) == (5570, 8470, 9470)
    assert config.camera("plaza", "1").source == ("south.mp4",)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "---\n" + CLEAN.replace("\n", "\n\n"),
        CLEAN + "    training:\n    #  nu: 0.2\n",
        CLEAN + "    detectors: crowd\n",
        CLEAN + "    detectors: [Crowd]\n",
    ],
)
def test_a_file_as_people_save_it_reads_the_same(read, saved):
    assert read(saved) == read(CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("source", "sorce"), 'line 6: unknown key "sorce". The nearest is "source"'),
        (CLEAN.replace("cameras", "Cameras"), 'line 4: unknown key "Cameras". The nearest is "cam'),
        (CLEAN + "    training: {nuu: 1}\n", 'line 10: unknown key "nuu". The nearest is "nu"'),
        (CLEAN + "    wait_s: soon\n", "line 10: scenes.plaza.wait_s: this should be a valid num"),
        (CLEAN + "    wait_s: true\n", "line 10: scenes.plaza.wait_s: this should be a number"),
        (CLEAN.replace("0.5, 0]", "50, 0]"), "line 8: .*masks: this should be less than or equal"),
        (CLEAN + "      1: again.mp4\n", "line 10: this key appears twice"),
        (CLEAN + "      '1': again.mp4\n", "appears twice"),
        (CLEAN + "\twait_s: 1\n", "line 10: this is not valid YAML"),
        (CLEAN.replace("north", "../up"), "line 5: .*a name has"),
        (CLEAN + "    server: east\n", 'on server "east", but the servers are main'),
        (CLEAN + "    training: {mu: [1]}\n", "one weight for each camera, in the order 1, north"),
        (CLEAN + "    training: {mu: [0, 0]}\n", "not all 0"),
        (CLEAN + "    training: {mu: [2, -1]}\n", "none negative"),
        ("version: 2\n" + CLEAN, "line 1: this viewfuse reads version 1"),
        ("", "holds no settings"),
        (b"\xff\x00\x01", "not YAML text"),
        ("a: " + "[" * 5000, "line 1"),
        (b"#" * (MAX_BYTES + 1), "is over"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_fault_is_named_with_its_line(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_aliases_that_multiply_are_refused(read):
    lines = ["a0: &a0 [x, x, x, x, x, x, x, x, x]"]
    lines += [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    with pytest.raises(InputError, match="aliases"):
        read("\n".join(lines))


@pytest.mark.parametrize(
    "line",
    [
        "source: rtsp://admin:hunter2@cam/1",
        "source: http://cam/flv?password=hunter2",
        "source: admin:hunter2@cam/1",
        "password: hunter2",
        "source: [rtsp://admin:hunter2@cam/1",
        "source: 'x\n  hunter2: : :",
    ],
)
def test_no_error_repeats_a_password_typed_into_the_file(read, line):
    with pytest.raises(InputError) as refusal:
        read(CLEAN.replace("source: rtsp://admin@cam/1", line))
    assert "hunter2" not in str(refusal.value)
    assert refusal.value.__cause__ is None


def test_an_edit_keeps_comments(read, tmp_path):
    read(CLEAN)
    path = tmp_path / "viewfuse.yml"
    with editing(path) as document:
        camera_entry(document, CameraId("plaza", "1"))["aim"] = 2
    assert read_config(path).camera("plaza", "1").aim == 2
    assert path.read_text().startswith(CLEAN.removesuffix(" south.mp4\n"))


def test_an_edit_of_one_camera_leaves_those_that_share_its_alias(read, tmp_path):
    read("scenes:\n  a:\n    cameras:\n      x: &same {source: v.mp4}\n      y: *same\n")
    with editing(tmp_path / "viewfuse.yml") as document:
        camera_entry(document, CameraId("a", "y"))["aim"] = 1
    cameras = read_config(tmp_path / "viewfuse.yml").scene("a").cameras
    assert (cameras["x"].aim, cameras["y"].aim) == (0, 1)


def test_an_invalid_edit_is_not_saved(read, tmp_path):
    read(CLEAN)
    with pytest.raises(InputError), editing(tmp_path / "viewfuse.yml") as document:
        document["scenes"]["plaza"]["wait_s"] = -1
    assert (tmp_path / "viewfuse.yml").read_text() == CLEAN


@pytest.mark.parametrize("saved", [b" p w ", b" p w \n", b"\xef\xbb\xbf p w \r\n\r\n"])
def test_a_password_file_keeps_spaces_and_loses_line_ends(tmp_path, saved):
    (tmp_path / "pw").write_bytes(saved)
    assert read_password(tmp_path / "pw") == " p w "


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scenes:\n  a: &a\n    <<: *a\n", "line 3: this alias is inside its own anchor"),
        ("scenes: &a\n  b:\n    cameras: *a\n", "line 3: this alias is inside its own anchor"),
        ("scenes: &a [*a]\n", "Check its aliases"),
        ("scenes:\n  a: *none\n", "line 2: no anchor above"),
        (CLEAN + "    wait_s: 0x_\n", "line 10: YAML cannot read this value"),
        (CLEAN + "    wait_s: !!bool maybe\n", "line 10: YAML cannot read this value"),
        (CLEAN + "    wait_s: 2026-13-45\n", "line 10: YAML cannot read this value"),
        (CLEAN.replace("source: ", "source:\u00a0"), "line 6: this has a no-break space"),
        (CLEAN + "    <<: 3\n", "line 10"),
        ("? [a, b]\n: c\n", "line 1"),
        ("%YAML 1.9\n---\n" + CLEAN, "not valid YAML"),
        ("version: one\n" + CLEAN, "Write `version: 1`"),
        ("version: 2\n" + CLEAN, "Upgrade viewfuse"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_odd_yaml_gets_a_message(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


ODD_WORDS = (
    "&a *a <<: ! !!int !!set !!omap !!binary !!timestamp !!float !x ? - : [ ] { } , 0o_ ._ ="
)


@given(st.lists(st.tuples(st.integers(0, 9), st.sampled_from(ODD_WORDS.split())), max_size=4))
@settings(max_examples=300)
def test_no_yaml_escapes_as_another_error(insertions):
    lines = (CLEAN + "    wait_s: 1").splitlines()
    for number, word in insertions:
        lines[number] = lines[number].replace(":", f": {word}", 1)
    with contextlib.suppress(InputError):
        assert parse_config("\n".join(lines).encode(), Path("viewfuse.yml")).version == 1


def test_too_many_values_are_refused_before_they_are_parsed(read, monkeypatch):
    monkeypatch.setattr(YAML, "load", lambda *_: pytest.fail("the file was parsed"))
    with pytest.raises(InputError, match="over 1,000,000 values"):
        read("a: [" + "1," * 1_100_000 + "]")


@pytest.mark.parametrize(
    "name", ["02", "007", "1.10", "1e3", "0x1F", "1_000", "true", "2026-03-02"]
)
def test_a_name_stays_as_it_was_typed_also_through_an_edit(read, tmp_path, name):
    read(
        f"version: '1'\nservers: {{{name}: }}\nscenes:\n  {name}:\n    server: {name}\n"
        f"    wait_s: 0.50\n    cameras:\n      {name}: {{source: {name}, secret: {name}}}\n"
        f"      short: {name}\n"
    )
    with editing(tmp_path / "viewfuse.yml") as document:
        camera_entry(document, CameraId(name, name))["aim"] = 1
    scene = read_config(tmp_path / "viewfuse.yml").scene(name)
    camera = scene.cameras[name]
    assert (scene.server, camera.secret, camera.source, camera.aim) == (name, name, (name,), 1)
    assert scene.cameras["short"].source == (name,)
    assert "wait_s: 0.50\n" in (tmp_path / "viewfuse.yml").read_text()


def test_weights_follow_their_cameras_through_an_edit(read, tmp_path):
    read(CLEAN + "    training: {mu: [1, 3]}\n")
    path = tmp_path / "viewfuse.yml"
    with editing(path) as document:
        entry(document, "scenes", "plaza", "cameras")["east"] = "east.mp4"
    assert read_config(path).scene("plaza").training.mu == (1, 2, 3)
    with editing(path) as document:
        del entry(document, "scenes", "plaza", "cameras")[1]
    assert read_config(path).scene("plaza").training.mu == (2, 3)
