import os
import re
import subprocess

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from common.errors import InputError
from edge_node.sources.frame_index import index_frames
from edge_node.sources.recordings import open_recording
from tests.support.needs import program

COUNT = 50


def numbered(index):
    """A picture that says its own number, as the column at which it turns bright."""
    picture = np.random.default_rng(0).integers(20, 60, (48, 128), np.uint8)
    picture[:, 2 * index + 8 :] += 160
    return picture


def number_of(frame):
    return round(((frame.luma.mean(axis=0) < 120).sum() - 8) / 2)


def ffmpeg(*arguments, **options):
    command = [program("ffmpeg"), "-v", "error", "-y", *map(str, arguments)]
    subprocess.run(command, check=True, **options)


def write(path, *options):
    raw = np.stack([numbered(index) for index in range(COUNT)]).tobytes()
    source = ("-f", "rawvideo", "-pix_fmt", "gray", "-s", "128x48", "-r", 25, "-i", "-")
    ffmpeg(*source, *options, path, input=raw)
    return path


H264 = ("-c:v", "libx264", "-pix_fmt", "yuv420p", "-g", 12, "-bf", 2, "-b_strategy", 0)
ENCODINGS = {
    "h264.mp4": H264,
    "h264.mkv": H264,
    "h264.ts": H264,
    "h264.avi": H264,
    "h264.flv": H264,
    "raw.h264": H264,
    "open-gop.mp4": (*H264, "-x264-params", "open-gop=1"),
    "ten-bit.mp4": ("-c:v", "libx264", "-pix_fmt", "yuv420p10le"),
    "ycgco.mkv": (
        "-c:v",
        "libx264",
        "-pix_fmt",
        "yuv420p10le",
        "-bsf:v",
        "h264_metadata=matrix_coefficients=8",
    ),
    "mpeg1.mpg": ("-c:v", "mpeg1video", "-bf", 2, "-q:v", 2),
    "mpeg4.avi": ("-c:v", "mpeg4", "-bf", 2, "-q:v", 2),
    "mjpeg.avi": ("-c:v", "mjpeg", "-q:v", 2),
    "packed.avi": ("-c:v", "rawvideo", "-pix_fmt", "yuyv422"),
    "rgb.mov": ("-c:v", "png", "-pix_fmt", "rgb24"),
    "grey.mkv": ("-c:v", "ffv1"),
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_every_frame_has_its_own_position_and_time(tmp_path, name):
    path = write(tmp_path / name, *ENCODINGS[name])
    whole = open_recording(path)
    assert (whole.frame_count, whole.fps) == (COUNT, pytest.approx(25))
    assert whole.duration_s == pytest.approx(2)
    frames = list(whole.frames())
    assert [(frame.index, number_of(frame)) for frame in frames] == [(i, i) for i in range(COUNT)]
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(COUNT) / 25)
    assert [frame.index for frame in frames if frame.after_cut] == [0]
    assert whole.damaged == 0
    assert len(whole.notes) == name.startswith("raw")

    cut = open_recording(path, first=30, last=45)
    late = list(cut.frames(from_s=0.4))
    assert [(frame.index, number_of(frame)) for frame in late] == [(i, i) for i in range(40, 46)]
    assert (late[0].time_s, late[0].after_cut) == (pytest.approx(0.4), True)
    assert [time_s for time_s, _ in cut.colour_frames(0.4)] == [frame.time_s for frame in late]
    assert (cut.frame_count, cut.damaged) == (16, 0)

    wanted = list(whole.frames(wants=lambda time_s: round(time_s * 25) % 10 == 3))
    # Keyframes among other frames come too, for the health check.
    assert [number_of(f) for f in wanted if not f.key or f.index % 10 == 3] == [3, 13, 23, 33, 43]
    assert len(wanted) < 10
    assert (wanted[0].after_cut, whole.damaged) == (True, 0)


def test_a_variable_rate_keeps_its_times(tmp_path):
    halved = ("-vf", "select='lt(n,20)+not(mod(n,2))'", "-fps_mode", "vfr")
    frames = list(open_recording(write(tmp_path / "night.mp4", *halved, *H264)).frames())
    assert [frame.index for frame in frames] == list(range(35))
    assert [frame.time_s for frame in frames] == pytest.approx([number_of(f) / 25 for f in frames])


def test_fps_spaces_only_frames_without_timestamps(tmp_path):
    assert open_recording(write(tmp_path / "raw.h264", *H264), fps=10).duration_s == 5
    assert open_recording(write(tmp_path / "timed.mp4", *H264), fps=10).duration_s == 2


def test_joined_files_play_on_with_a_cut_between_them(tmp_path):
    path = write(tmp_path / "joined.ts", *H264)
    path.write_bytes(path.read_bytes() * 2)
    recording = open_recording(path)
    frames = list(recording.frames())
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(2 * COUNT) / 25)
    assert [frame.index for frame in frames if frame.after_cut] == [0, COUNT]


def test_frames_that_an_edit_list_hides_are_not_counted(tmp_path):
    ffmpeg("-ss", 0.6, "-i", write(tmp_path / "a.mp4", *H264), "-c", "copy", tmp_path / "b.mp4")
    recording = open_recording(tmp_path / "b.mp4")
    assert [(f.index, number_of(f)) for f in recording.frames()] == [(i, i + 15) for i in range(35)]
    assert recording.damaged == 0


def test_a_phone_video_is_turned_upright(tmp_path):
    with (
        av.open(write(tmp_path / "a.mp4", *H264)) as source,
        av.open(tmp_path / "b.mp4", "w") as out,
    ):
        stream = out.add_stream("mpeg4", 25, width=128, height=48)
        stream.set_display_rotation(90)
        for frame in source.decode(video=0):
            out.mux(stream.encode(frame))
    luma = next(open_recording(tmp_path / "b.mp4").frames()).luma
    assert luma.shape == (128, 48)
    assert luma[0].mean() > 150 > luma[-1].mean()


@pytest.mark.parametrize("name", ["h264.mp4", "mjpeg.avi"])
def test_a_damaged_packet_is_skipped_and_counted(tmp_path, name):
    path = write(tmp_path / name, *ENCODINGS[name], "-bf", 0)
    with av.open(path) as container:
        packet = list(container.demux(video=0))[20]
        damaged = bytes(packet)
    content = path.read_bytes()
    place = content.index(damaged, packet.pos)
    path.write_bytes(content[:place] + b"\x7f" * len(damaged) + content[place + len(damaged) :])
    recording = open_recording(path)
    frames = {frame.index: frame for frame in recording.frames()}
    assert (20 not in frames, frames[21].after_cut, recording.damaged) == (True, True, 1)
    assert (number_of(frames[40]), frames[40].time_s) == (40, pytest.approx(1.6))


def test_a_transport_stream_is_read_on_after_a_long_hole(tmp_path):
    path = write(tmp_path / "a.ts", "-c:v", "libx264", "-g", 10, "-bf", 0)
    *_, last = open_recording(path).frames()
    content = path.read_bytes()
    middle = len(content) // 376 * 188
    path.write_bytes(content[:middle] + bytes(200_000) + content[middle:])
    *_, reached = open_recording(path).frames()
    assert (number_of(reached), reached.time_s) == (number_of(last), pytest.approx(last.time_s))


@pytest.mark.parametrize(
    ("name", "content"),
    [("empty.mp4", b""), ("junk.mp4", b"junk" * 999), ("notes.txt", b"a line of text\n" * 999)],
    ids=["empty", "junk", "text"],
)
def test_what_is_no_video_is_refused(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name} cannot be read as a video"):
        open_recording(tmp_path / name)


def test_sound_alone_is_refused(tmp_path):
    ffmpeg("-f", "lavfi", "-i", "sine=d=1", tmp_path / "sound.mp4")
    with pytest.raises(InputError, match="holds no pictures"):
        open_recording(tmp_path / "sound.mp4")


def field_coded(fields_from):
    """Raw H.264 of uncompressed blocks, with each field as a picture from some frame on."""

    def golomb(*numbers):
        return "".join(f"{n + 1:b}".zfill(2 * (n + 1).bit_length() - 1) for n in numbers)

    def octets(bits):
        return np.packbits([int(bit) for bit in bits]).tobytes()

    # Main profile; 8 by 4 blocks; frames or fields; 25 frames a second.
    header = f"{77:08b}{30:016b}" + golomb(0, 4, 2, 2) + "0" + golomb(7, 1) + "0010"
    units = [
        b"\x67" + octets(header + f"100001{1:032b}{50:032b}100001"),
        b"\x68" + octets(golomb(0, 0) + "00111" + "000111" + "1001"),
    ]
    for index in range(COUNT):
        picture = np.resize(numbered(index), (64, 128))
        for field in (0, 1) if index >= fields_from else (None,):
            opens = index == 0 and not field
            bits = golomb(0, 7, 0) + f"{index:08b}" + ("0" if field is None else f"1{field}")
            bits += ("100" if opens else "0") + golomb(0, 1)
            unit = b"\x65" if opens else b"\x61"
            rows = picture if field is None else picture[field::2]
            for block in rows.reshape(-1, 16, 8, 16).swapaxes(1, 2).reshape(-1, 256):
                unit += octets(bits + golomb(25)) + block.tobytes() + b"\x80" * 128
                bits = ""
            units.append(unit + b"\x80")
    escaped = (re.sub(b"\0\0(?=[\0-\3])", b"\0\0\3", unit) for unit in units)
    return b"".join(b"\0\0\0\1" + unit for unit in escaped)


@pytest.mark.parametrize(
    ("suffix", "fields_from"), [("h264", 0), ("mp4", 0), ("avi", 0), ("mp4", 3), ("h264", 30)]
)
def test_two_fields_are_one_frame(tmp_path, suffix, fields_from):
    (tmp_path / "raw.264").write_bytes(field_coded(fields_from))
    ffmpeg("-i", tmp_path / "raw.264", "-c", "copy", path := tmp_path / f"a.{suffix}")
    recording = open_recording(path)
    frames = list(recording.frames())
    assert [(frame.index, number_of(frame)) for frame in frames] == [(i, i) for i in range(COUNT)]
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(COUNT) / 25, abs=0.002)
    assert ([frame.index for frame in frames if frame.after_cut], recording.damaged) == ([0], 0)


@pytest.mark.parametrize("name", ["a.avi", "a.mkv"])
def test_tags_in_a_legacy_code_page_do_no_harm(tmp_path, name):
    tag = os.fsdecode(b"title=Entr\xe9e")
    path = write(tmp_path / name, *H264, "-metadata", tag, "-metadata:s:v", tag)
    assert len(list(open_recording(path).frames())) == COUNT


def test_pictures_for_people_carry_the_shape_of_their_pixels(tmp_path):
    recording = open_recording(write(tmp_path / "a.mp4", "-vf", "setsar=2", *H264))
    assert next(recording.colour_frames(0))[1].opaque == 2


def test_frames_that_the_decoder_passes_over_are_counted(tmp_path):
    options = "log-level=none:keyint=12:min-keyint=12:bframes=0:open-gop=0:pools=none"
    whole = write(tmp_path / "a.mkv", "-c:v", "libx265", "-x265-params", options)
    ffmpeg("-i", whole, "-c", "copy", "-bsf:v", r"noise=drop=eq(n\,15)", tmp_path / "b.mkv")
    recording = open_recording(tmp_path / "b.mkv")
    frames = list(recording.frames())
    assert len(frames) + recording.damaged == COUNT - 1
    assert number_of(frames[-1]) == COUNT - 1


def test_an_assumed_rate_is_said(tmp_path):
    path = write(tmp_path / "raw.h264", *H264)
    assert "read at 25 frames a second" in open_recording(path).notes[0]
    assert open_recording(path, fps=10).notes == []


@pytest.mark.parametrize(
    ("fps", "every_s", "stall_s", "catch_up_s"),
    [(30, 2, 0.5, 0.0125), (25, 5, 2, 0.001), (15, 1, 0.95, 0), (15, 6, 1, 1 / 30), (10, 99, 3, 0)],
)
def test_frames_stamped_on_arrival_get_their_capture_times(fps, every_s, stall_s, catch_up_s):
    taken_s = np.arange(20 * fps + 1) / fps
    since_s = (taken_s - 0.51) % every_s
    arrived_s = np.maximum(taken_s, taken_s - since_s + stall_s + since_s * fps * catch_up_s)
    steps_s = np.diff(index_frames(arrived_s.round(3), 25).times_s)
    assert steps_s[: -2 * fps] == pytest.approx(1 / fps, rel=0.1)


@pytest.mark.parametrize(
    "steps",
    [
        [1] * 60 + [2] * 200,
        [2] * 200 + [1] * 60 + [2] * 9,
        [1] * 99 + [40] + [1] * 99,
        [1, 2] * 99,
        np.random.default_rng(0).integers(1, 5, 200),
    ],
)
def test_real_gaps_and_changes_of_rate_are_not_evened_out(steps):
    times_s = np.cumsum([0, *steps]) / 30
    assert index_frames(times_s, 25).times_s == pytest.approx(times_s)


def test_one_wild_timestamp_shifts_nothing():
    stamps_s = np.arange(100) / 25
    stamps_s[40] = 900
    assert index_frames(stamps_s, 25).times_s == pytest.approx(np.arange(100) / 25)


@given(st.lists(st.just(np.nan) | st.integers(-(10**7), 10**7) | st.integers(0, 9), min_size=2))
def test_times_rise_whatever_the_timestamps(stamps_ms):
    table = index_frames(np.array(stamps_ms, float) / 1000, 25)
    assert np.all(np.diff(table.times_s) > 0)
    assert sorted(table.positions) == list(range(len(stamps_ms)))
    assert table.fps > 0


def test_hidden_reference_pictures_of_vp8_take_no_frame_number(tmp_path):
    path = tmp_path / "hidden.webm"
    source = ("-f", "lavfi", "-i", "testsrc2=s=96x64:r=10:d=4")
    codec = ("-c:v", "libvpx", "-auto-alt-ref", 1, "-lag-in-frames", 16)
    for number in (1, 2):
        ffmpeg(*source, *codec, "-pass", number, "-passlogfile", tmp_path / "log", path)
    recording = open_recording(path)
    assert [frame.index for frame in recording.frames()] == list(range(40))
    assert (recording.frame_count, recording.damaged) == (40, 0)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "avi", "h264"])
def test_frames_far_into_a_file_are_those_that_reading_from_its_start_gives(
    tmp_path, monkeypatch, suffix
):
    monkeypatch.setattr("edge_node.sources.video._SEEK_FROM_PACKETS", 10)
    path, texture = tmp_path / f"long.{suffix}", np.random.default_rng(0).integers(0, 255, (48, 64))
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 10, {"g": "12", "bf": "2"}, width=64, height=48)
        for step in range(90):
            picture = np.roll(texture, step, axis=1).astype(np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="gray")))
        container.mux(stream.encode())
    recording = open_recording(path, 10)
    every = [(frame.index, frame.luma.tobytes()) for frame in recording.frames()]
    assert [(frame.index, frame.luma.tobytes()) for frame in recording.frames(6.5)] == every[65:]
