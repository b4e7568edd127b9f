import av
import numpy as np
import pytest
from PIL import Image

from common.errors import InputError
from viewfuse.offline.takes import open_takes


def frames(folder, count=4):
    folder.mkdir(parents=True)
    for index in range(count):
        Image.new("L", (16, 16)).save(folder / f"{index}.png")
    return folder


def video(path, count, fps):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", fps, width=16, height=16)
        for _ in range(count):
            picture = av.VideoFrame.from_ndarray(np.zeros((16, 16), np.uint8), format="gray")
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    return path


def names(*given):
    return [take.name for take in open_takes(given)]


def test_names_gain_only_what_tells_them_apart(tmp_path):
    a, b, c, d = (frames(tmp_path / name) for name in ("x/mon/a", "y/mon/a", "y/tue/a", "y/b.1"))
    assert names(a, d) == ["a", "b.1"]
    assert names(a, b, c, d) == ["x/mon/a", "y/mon/a", "tue/a", "b.1"]
    assert names(f"{a}@0-1", f"{a}@2-", f"{d}@1-2") == ["a@0-1", "a@2-3", "b.1"]
    assert names(video(tmp_path / "v.mp4", 3, 5), video(tmp_path / "v.avi", 3, 5)) == [
        "v.mp4",
        "v.avi",
    ]
    assert names(a, a / ".." / "a") == ["a"]


def test_names_hold_no_control_characters(tmp_path):
    assert names(frames(tmp_path / "a\x1b[2J\nb")) == ["a?[2J?b"]


def test_views_are_chosen_by_name_or_number(tmp_path):
    for number in (1, 2, 11):
        frames(tmp_path / f"View_{number:03}")
    (take,) = open_takes(tmp_path, views=["view_011", "1"])
    assert list(take.views) == ["View_001", "View_011"]
    with pytest.raises(InputError, match='no view "3": it has View_001, View_002 and View_011'):
        open_takes(tmp_path, views=["3"])


def test_a_cut_counts_the_first_views_frames_and_the_others_follow_in_time(tmp_path):
    video(tmp_path / "a.mp4", 40, 10)
    video(tmp_path / "b.mp4", 100, 25)
    (take,) = open_takes(f"{tmp_path}@10-29")
    assert [(view.first, view.frame_count) for view in take.views.values()] == [(10, 20), (25, 50)]


def test_frame_numbers_count_on_where_the_first_view_ends_early(tmp_path):
    video(tmp_path / "a.mp4", 10, 10)
    video(tmp_path / "b.mp4", 50, 25)
    (take,) = open_takes(tmp_path)
    assert take.frames == range(20)
    assert [take.frame_at(time_s) for time_s in (0, 0.099, 0.16, 1.56)] == [0, 1, 1, 15]


@pytest.mark.parametrize(
    ("entries", "labelled"),
    [(["monday", "friday"], True), (["clip01", "clip02"], False), (["walk/a", "walk/b"], False)],
)
def test_a_folder_of_takes_is_refused_with_a_hint(tmp_path, entries, labelled):
    for entry in entries:
        frames(tmp_path / "train" / entry)
    if labelled:
        (tmp_path / "labels.csv").touch()
    with pytest.raises(InputError, match=r"one by one: .*train/\*"):
        open_takes(tmp_path / "train")
    with pytest.raises(InputError, match="is a data set, not a take"):
        open_takes(tmp_path)


def test_a_take_may_be_called_train(tmp_path, caplog):
    for view in ("north", "south"):
        frames(tmp_path / "train" / view)
    assert list(open_takes(tmp_path / "train")[0].views) == ["north", "south"]
    assert "is read as one take, seen by north and south" in caplog.text


def test_strays_that_a_wildcard_brings_along_are_left_out(tmp_path, caplog):
    video(tmp_path / "a.mp4", 3, 5)
    frames(tmp_path / "@eaDir")
    for name in ("Thumbs.db", "README.TXT", "a.jpg", "._a.mp4"):
        (tmp_path / name).write_text("not footage")
    assert names(*tmp_path.iterdir()) == ["a"]
    assert "Thumbs.db" in caplog.text
    with pytest.raises(InputError, match="cannot be read as a video"):
        names(tmp_path / "Thumbs.db")


def test_a_damaged_file_of_tracks_is_no_stray(tmp_path, caplog):
    (tmp_path / "c.txt").write_text("1,1,10,10,20,40,1\n2,1,11,10,20,40,1\n")
    (tmp_path / "b.txt").write_text("damaged")
    assert [take.name for take in open_takes(tmp_path.iterdir(), fps=5)] == ["c"]
    assert "b.txt cannot be read" in caplog.text


def test_an_unreadable_video_among_others_is_skipped_and_named(tmp_path, caplog):
    video(tmp_path / "a.mp4", 3, 5)
    (tmp_path / "b.mp4").write_text("damaged")
    assert names(*tmp_path.iterdir()) == ["a"]
    assert "b.mp4 cannot be read as a video" in caplog.text
    assert list(open_takes(tmp_path)[0].views) == ["a"]
    with pytest.raises(InputError, match="does not exist"):
        names(tmp_path / "a.mp4", tmp_path / "typo.mp4")


def test_a_cut_may_be_given_in_time(tmp_path):
    video(tmp_path / "a.mp4", 700, 10)
    video(tmp_path / "b.mp4", 1750, 25)
    (take,) = open_takes(f"{tmp_path}@0:59.5-1:02", start="2026-03-02 9:00")
    assert [(v.first, v.frame_count) for v in take.views.values()] == [(595, 25), (1488, 62)]
    assert str(take.clock_at(0.5)) == "2026-03-02 09:01:00"
    assert open_takes(f"{tmp_path}/a.mp4@0:01:00-9:00")[0].frames == range(600, 700)
    for cut, message in [("14:00-", "lasts 0:01:10"), ("5-0:09", "mixes"), ("0:09-0:05", "ends")]:
        with pytest.raises(InputError, match=message):
            open_takes(f"{tmp_path}@{cut}")


def test_a_name_may_start_with_a_tilde(tmp_path, monkeypatch):
    video(tmp_path / "~clip.mp4", 3, 5)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert names("~clip.mp4") == names("~/~clip.mp4") == ["~clip"]


def test_tracks_beside_a_video_are_not_another_view(tmp_path):
    video(tmp_path / "a.mp4", 3, 5)
    (tmp_path / "a.txt").write_text("1,1,10,10,20,40,1\n2,1,11,10,20,40,1\n")
    assert open_takes(tmp_path)[0].paths == [tmp_path / "a.mp4"]


def test_a_video_that_was_cut_short_is_noted(tmp_path, caplog):
    path = video(tmp_path / "a.mkv", 500, 10)
    open_takes(path)
    assert caplog.text == ""
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    open_takes(path)
    assert "earlier than its header says" in caplog.text


def test_an_address_is_refused_without_repeating_it():
    with pytest.raises(InputError, match="camera's address") as refused:
        open_takes("rtsp://admin:hunter2@camera.invalid/live")
    assert "hunter2" not in str(refused.value)


def test_arrays_are_one_take_or_many():
    grey, colour = np.zeros((5, 16, 16), np.uint8), np.zeros((5, 16, 16, 3), np.uint8)
    for one in (grey, colour, list(grey), list(colour), {"a": grey, "b": list(colour)}):
        assert [len(take.frames) for take in open_takes(one, fps=5)] == [5]
    assert [take.name for take in open_takes([grey, colour], fps=5)] == ["take 1", "take 2"]


@pytest.mark.parametrize(
    ("given", "fps", "message"),
    [
        (np.zeros((5, 16, 16), np.uint8), None, "Give their rate"),
        (np.zeros((5, 16, 16)), 5, "must be uint8"),
        (np.zeros((16, 16), np.uint8), 5, r"these have \(16, 16\)"),
        (np.zeros((16, 16, 3), np.uint8), 5, r"these have \(16, 16, 3\)"),
        ([np.zeros((16, 16), np.uint8), np.zeros((8, 8), np.uint8)], 5, "differ in shape"),
        ([], None, "no takes"),
        (7, None, "not 7"),
    ],
)
def test_wrong_arrays_are_named(given, fps, message):
    with pytest.raises(InputError, match=message):
        open_takes(given, fps=fps)
