import io
import json
import os
import time
from datetime import datetime

import av
import cv2
import numpy as np
import pytest

from common.errors import InputError
from tests.support.videos import crowd, write_video
from viewfuse import describe, scan, train
from viewfuse.offline import segments
from viewfuse.offline.describing import TakeExtractor
from viewfuse.offline.progress import Progress
from viewfuse.offline.recorders import local_time, named_start
from viewfuse.offline.scanning import ScanOutput, check_views
from viewfuse.offline.takes import open_takes


@pytest.fixture(autouse=True)
def in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def film(path, first=0, count=40, view=0):
    """Frames, at 10 a second, of a place through which a bright block moves."""
    noise = np.random.default_rng(view).integers(0, 160, (6, 16), np.uint8)
    pictures = np.stack([cv2.resize(noise, (256, 96))] * count)
    for number, picture in enumerate(pictures, first):
        picture[40:60, number : number + 20] = 220
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_video(path, pictures)


def only_view(given, **options):
    (take,) = open_takes(given, **options)
    (view,) = take.views.values()
    return take, view


@pytest.mark.parametrize(
    "name",
    [
        "2026-03-02T14-00-10.mp4",
        "20260302_140010.mp4",
        "door 2026-03-02 at 02.00.10 PM.mov",
        "2026-03-02T13:00:10Z.mkv",
        "2026-03-02T08-00-10-0500.mp4",
        "NVR_ch1_main_20260302140010_20260302150000.dav",
        "10.0.0.64_01_20260302140010000.mp4",
        "RecM02_DST20260302_140010_140100_0_800_800_033C820000_61B6F0.mp4",
        "door/2026-03-02_14-00-10-000000.mp4",
        "2026-03-02/13/door/00.10.mp4",
        "2026-03/02/14/door/00.10.mp4",
        "2026-03-02/001/dav/14/14.00.10-14.05.00[R][0@0][0].dav",
        "3/26/03/02/14/00/10/812-video.mp4",
        "2026-03-02/14-00-10.mp4",
        "2026/03/02/door/140010.mp4",
        "2026030214/00M10S.mp4",
        "door-1772456410.mp4",
        "2026-03-02T14-00-10/north.mp4",
    ],
)
def test_recorders_names_give_the_local_start(tmp_path, name):
    assert str(local_time(named_start(tmp_path / name).start_s)) == "2026-03-02 14:00:10"


@pytest.mark.parametrize(
    "name",
    [
        "Time_14-55.mp4",
        "2026-03-02.mp4",
        "20261345_990000.mp4",
        "2026-03-02/clip_0012.mp4",
        "3/2026-03-02/1234/1234-video.mp4",
    ],
)
def test_other_numbers_are_no_start(tmp_path, name):
    assert named_start(tmp_path / name) is None


def test_the_option_outranks_the_name_and_the_name_the_stamp(tmp_path):
    path = tmp_path / "a.mp4"
    with av.open(film(tmp_path / "plain.mp4")) as source, av.open(path, "w") as out:
        out.metadata["creation_time"] = "2026-07-01T10:00:00Z"
        stream = out.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.stream = stream
            out.mux(packet)
    assert only_view(tmp_path / "plain.mp4")[0].clock_at(0) is None
    assert str(only_view(path)[0].clock_at(1)) == "2026-07-01 12:00:01"
    path = path.rename(tmp_path / "20260302_140000.mp4")
    assert str(only_view(f"{path}@20-")[0].clock_at(1)) == "2026-03-02 14:00:03"
    assert str(only_view(path, start="2026-01-05T03:04")[0].clock_at(0)) == "2026-01-05 03:04:00"
    with pytest.raises(InputError, match="no date and time"):
        open_takes(path, start="14:00")
    with pytest.raises(InputError, match="once for each take"):
        open_takes([path, tmp_path / "plain.mp4"], start="2026-01-05T03:04")


LAYOUTS = {
    "frigate": ["2026-03-02/12/door/59.56", "2026-03-02/13/door/00.00", "2026-03-02/13/door/00.04"],
    "dahua": [f"NVR_ch1_main_20260302{t}_20260302150000" for t in (135956, 140000, 140004)],
    "reolink": [f"RecM01_20260302_{t}_150000_6D28808_{t:X}" for t in (135956, 140000, 140004)],
    "numbered events": [f"{n}-20260302{t}" for n, t in enumerate((135956, 140000, 140004))],
    "zoneminder": [f"3/26/03/02/{t}/9-video" for t in ("13/59/56", "14/00/00", "14/00/04")],
    "ffmpeg": ["out000", "out001", "out002"],
    "bare numbers": ["9", "10", "11"],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_consecutive_files_read_as_the_uncut_video(tmp_path, layout):
    for number, name in enumerate(LAYOUTS[layout]):
        film(tmp_path / f"{name}.mp4", 40 * number)
    take, view = only_view(tmp_path)
    frames = list(view.frames())
    assert [frame.index for frame in frames] == list(take.frames) == list(range(120))
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(120) / 10)
    assert [frame.index for frame in frames if frame.after_cut] == [0]
    dated = layout not in ("ffmpeg", "bare numbers")
    assert str(take.clock_at(5)) == ("2026-03-02 14:00:01" if dated else "None")
    for cut in ("35-84", "0:03.5-0:08.5"):
        take, view = only_view(f"{tmp_path}@{cut}")
        assert [frame.index for frame in view.frames()] == list(take.frames) == list(range(35, 85))
        assert (take.time_of(45), take.frame_at(1.05)) == (pytest.approx(1), 45)


def test_gaps_are_kept_repeats_dropped_and_bad_files_named(tmp_path, caplog):
    for second, first, count in [(0, 0, 40), (4, 50, 60), (8, 90, 60), (30, 150, 40)]:
        film(tmp_path / f"20260302_1400{second:02}.mp4", first, count)
    for second in (20, 34):
        (tmp_path / f"20260302_1400{second}.mp4").write_bytes(b"unfinished")
    take, view = only_view(tmp_path)
    frames = list(view.frames())
    assert [frame.time_s for frame in frames] == pytest.approx(np.r_[0:140, 300:340] / 10)
    assert [round(frame.time_s) for frame in frames if frame.after_cut] == [0, 4, 30]
    assert take.duration_s == pytest.approx(34)
    describe(tmp_path)
    assert "140020.mp4 cannot be read" in caplog.text
    assert "140034.mp4 cannot be read" in caplog.text


def test_a_clock_that_was_set_back_loses_no_footage(tmp_path):
    for second in (0, 4, 5):
        film(tmp_path / f"20260302_1400{second:02}.mp4")
    take, view = only_view(tmp_path)
    assert len(list(view.frames())) == 120
    assert str(take.clock_at(9)) == "2026-03-02 14:00:06"


@pytest.mark.parametrize(
    "form",
    [
        "2026-03-02/13/{}/00.{:02}",
        "{}/20260302_1400{:02}",
        "{}_20260302_1400{:02}",
        "2026-03-02T14-00-{1:02}_{0}",
        "2026-03-02T14-00-{1:02}/{0}",
    ],
)
def test_several_cameras_are_views_aligned_by_the_clock(tmp_path, form):
    for camera, seconds in {"door": (2, 10), "yard": (0, 4, 8)}.items():
        for second in seconds:
            film(tmp_path / f"{form.format(camera, second)}.mp4")
    (take,) = open_takes(tmp_path)
    times_s = {name: [f.time_s for f in view.frames()] for name, view in take.views.items()}
    assert times_s == {
        "door": pytest.approx(np.r_[20:60, 100:140] / 10),
        "yard": pytest.approx(np.arange(120) / 10),
    }
    assert [take.frame_at(time_s) for time_s in (0.5, 3, 8, 11)] == [5, 30, 80, 110]
    assert list(open_takes(tmp_path, views=["yard"])[0].views) == ["yard"]


@pytest.mark.parametrize(
    ("form", "cameras"),
    [
        ("{}/{}", ["north", "south"]),
        ("{}_part{}", ["north", "south"]),
        ("{}_00{}", ["ch01", "ch02"]),
        ("20260302_14000{1}_{0}", ["1", "2"]),
    ],
)
def test_each_cameras_numbered_files_join_apart(tmp_path, form, cameras):
    for view, camera in enumerate(cameras):
        for second in (0, 4):
            film(tmp_path / f"{form.format(camera, second)}.mp4", 10 * second, view=view)
    (take,) = open_takes(tmp_path)
    assert {name: v.frame_count for name, v in take.views.items()} == dict.fromkeys(cameras, 80)


def test_zoneminder_events_are_placed_by_their_files_times(tmp_path):
    for event, ended in ((1234, "14:00:04"), (1235, "14:10:04")):
        path = film(tmp_path / f"3/2026-03-02/{event}/{event}-video.mp4")
        (path.parent / "snapshot.jpg").touch()
        os.utime(path, (0, datetime.fromisoformat(f"2026-03-02 {ended}").timestamp()))
    (tmp_path / "door").symlink_to("3")
    take, _ = only_view(tmp_path)
    assert (str(take.clock_at(0)), take.duration_s) == ("2026-03-02 14:00:00", pytest.approx(604))


def test_files_are_opened_only_when_their_turn_comes(tmp_path, monkeypatch):
    content = film(tmp_path / "a.mp4").read_bytes()
    (day := tmp_path / "day").mkdir()
    for number in range(300):
        (day / f"20260302_14{number // 15:02}{number % 15 * 4:02}.mp4").write_bytes(content)
    opened, real = set(), segments.open_recording
    monkeypatch.setattr(segments, "open_recording", lambda p, fps: opened.add(p) or real(p, fps))
    assert only_view(day)[0].duration_s == pytest.approx(1200)
    take, view = only_view(f"{day}@15:00-15:06")
    assert [frame.index for frame in view.frames()] == list(range(9000, 9060))
    assert str(take.clock_at(0)) == "2026-03-02 14:15:00"
    assert len(opened) < 10


@pytest.mark.parametrize("names", [("1", "2"), ("20260302_140000", "20260302_140001")])
def test_a_doubtful_folder_names_the_option_that_settles_it(tmp_path, names):
    for name in names:
        film(tmp_path / f"{name}.mp4")
    with pytest.raises(InputError, match="--join for one camera, or --no-join for views"):
        open_takes(tmp_path)
    assert len(only_view(tmp_path, join=True)[0].frames) == 80
    assert tuple(open_takes(tmp_path, join=False)[0].views) == names


def test_a_model_whose_views_have_dated_names_asks_for_no_join(tmp_path):
    names = [f"{camera}_2026-03-02_14-00-00" for camera in ("north", "south")]
    for view, name in enumerate(names):
        film(tmp_path / f"{name}.mp4", view=view)
    with pytest.raises(InputError, match="Add --no-join"):
        check_views(open_takes(tmp_path), names, "the model", Progress())
    check_views(open_takes(tmp_path, join=False), names, "the model", Progress())
    with pytest.raises(InputError, match="Name each view's file after its camera"):
        check_views(open_takes(tmp_path), ["east", "west"], "the model", Progress())


@pytest.mark.parametrize("names", [("1", "2"), ("cam1", "cam2"), ("north", "south")])
def test_files_of_different_places_stay_views(tmp_path, names):
    folder = tmp_path / "2026-03-02T14-00-00"
    for view, name in enumerate(names):
        film(folder / f"{name}.mp4", view=view)
    (take,) = open_takes(folder)
    assert (tuple(take.views), str(take.clock_at(0))) == (names, "2026-03-02 14:00:00")


def test_an_event_across_two_files_is_one_event_with_its_clock_time(tmp_path):
    model = train(write_video(tmp_path / "calm.mp4", crowd(20)), detector="crowd")
    pictures = crowd(12, seed=2, bolts=(5,))
    (whole,) = scan(model, write_video(tmp_path / "whole.mp4", pictures))
    (event,) = whole.events
    seam = int(event.start_s) + 2
    assert (event.end_s > seam + 0.5, whole.start, whole.clock_times) == (True, None, None)
    (hour := tmp_path / "2026-03-02/13/door").mkdir(parents=True)
    write_video(hour / "00.00.mp4", pictures[: 10 * seam])
    write_video(hour / f"00.{seam:02}.mp4", pictures[10 * seam :])

    (joined,) = scan(model, hour)
    (found,) = joined.events
    assert (found.start_s, found.end_s) == pytest.approx((event.start_s, event.end_s), abs=0.3)
    assert (str(joined.start), str(joined.clock_at(seam))) == (
        "2026-03-02 14:00:00",
        f"2026-03-02 14:00:{seam:02}",
    )

    lines, scores, events = [], io.StringIO(), io.StringIO()
    with TakeExtractor(Progress()) as spool:
        (described,) = spool.describe(open_takes(hour), model.recipes)
        ScanOutput(model, lines.append, scores, events, dated=True).add(described)
    assert f"(2026-03-02 14:00:{int(found.start_s):02})" in lines[0]
    assert json.loads(events.getvalue())["start_time"] == f"2026-03-02T14:00:{found.start_s:06.3f}"
    assert scores.getvalue().endswith(",2026-03-02T14:00:11.900\n")


@pytest.mark.parametrize("layout", ["frigate", "dahua", "reolink", "zoneminder"])
def test_consecutive_files_given_one_by_one_are_one_take(tmp_path, layout):
    files = [film(tmp_path / f"{name}.mp4", 40 * n) for n, name in enumerate(LAYOUTS[layout])]
    take, view = only_view(files, join_takes=True)
    assert [frame.time_s for frame in view.frames()] == pytest.approx(np.arange(120) / 10)
    assert (str(take.clock_at(5)), take.paths) == ("2026-03-02 14:00:01", files)
    assert len(open_takes(files, join_takes=True, join=False)) == len(open_takes(files)) == 3


def test_hour_folders_given_one_by_one_are_one_take(tmp_path):
    for number, name in enumerate(LAYOUTS["frigate"]):
        film(tmp_path / f"{name}.mp4", 40 * number)
    take, _ = only_view(sorted(tmp_path.glob("*/*")), join_takes=True)
    assert (len(take.frames), str(take.clock_at(5))) == (120, "2026-03-02 14:00:01")


def test_other_cameras_later_files_and_cuts_stay_separate_takes(tmp_path):
    names = ["140000_north", "140000_south", "140004_north", "140004_south", "150000_north"]
    files = [film(tmp_path / f"20260302_{name}.mp4") for name in names]
    takes = open_takes(files, join_takes=True)
    assert [take.paths for take in takes] == [files[0:3:2], files[1:4:2], files[4:]]
    assert len(open_takes([files[0], f"{files[2]}@0-30"], join_takes=True)) == 2


def test_undated_files_join_when_told_in_the_order_of_their_numbers(tmp_path):
    files = [film(tmp_path / f"part{number}.mp4") for number in (10, 9)]
    assert len(open_takes(files, join_takes=True)) == 2
    take, _ = only_view(files, join_takes=True, join=True)
    assert (take.paths, len(take.frames)) == (files[::-1], 80)


@pytest.mark.parametrize("name", ["door_02-03-2026_14-00-10", "2.3.2026/door", "02032026140010"])
def test_a_date_that_ends_in_its_year_is_said_to_be_unread(tmp_path, caplog, name):
    path = film(tmp_path / f"{name}.mp4")
    only_view(path, start="2026-03-02T14:00:10")
    assert "--start" not in caplog.text
    assert only_view(path)[0].start_s is None
    assert "Give --start" in caplog.text


def test_views_may_be_chosen_by_their_dated_stems(tmp_path):
    stems = ["north_20260302_140000", "south_20260302_140000"]
    for view, stem in enumerate(stems):
        film(tmp_path / f"{stem}.mp4", view=view)
    assert list(open_takes(tmp_path, views=stems)[0].views) == stems
    assert list(open_takes(tmp_path, views=["north"])[0].views) == ["north"]
