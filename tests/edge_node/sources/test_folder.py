import numpy as np
import pytest
from PIL import Image

from common.errors import InputError
from edge_node.sources.recordings import open_recording, take_views


def write(folder, names, size=(32, 24)):
    folder.mkdir(parents=True, exist_ok=True)
    for level, name in enumerate(names):
        Image.new("RGB", size, (20 * level,) * 3).save(folder / name)
    return folder


def levels(frames):
    return [round(frame.luma.mean() / 20) for frame in frames]


def test_frames_sort_by_number_and_strays_are_ignored(tmp_path):
    write(tmp_path, ["1.JPG", "2.png", "3.Tif", "10.jpeg", "11.TIFF"])
    write(tmp_path, ["Folder.jpg"], size=(8, 8))
    for stray in ("Thumbs.db", "._1.JPG", "notes 1.txt"):
        (tmp_path / stray).write_bytes(b"stray")
    recording = open_recording(tmp_path)
    frames = list(recording.frames())
    assert levels(frames) == [0, 1, 2, 3, 4]
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(5) / 7)
    assert recording.damaged == 0


@pytest.mark.parametrize("kept_bytes", [0, 20, 900])
def test_a_damaged_frame_is_skipped_and_counted_once(tmp_path, kept_bytes):
    noise = np.random.default_rng(0).integers(0, 255, (64, 64), np.uint8)
    for index in range(4):
        Image.fromarray(noise).save(tmp_path / f"{index}.jpg")
    (tmp_path / "2.jpg").write_bytes((tmp_path / "2.jpg").read_bytes()[:kept_bytes])
    recording = open_recording(tmp_path, fps=10)
    for _ in range(2):
        assert [(f.index, f.time_s) for f in recording.frames()] == [(0, 0), (1, 0.1), (3, 0.3)]
    assert recording.damaged == 1


def test_a_cut_starts_its_own_time_and_keeps_positions(tmp_path):
    write(tmp_path, [f"{index}.png" for index in range(10)])
    recording = open_recording(tmp_path, fps=2, first=4, last=8)
    frames = list(recording.frames(from_s=0.5, wants=lambda time_s: time_s != 1))
    assert [(f.index, f.time_s, f.after_cut) for f in frames] == [
        (5, 0.5, True),
        (7, 1.5, False),
        (8, 2, False),
    ]
    assert (levels(frames), recording.duration_s) == ([5, 7, 8], 2.5)
    with pytest.raises(InputError, match="has frames 0 to 9, so it cannot be cut to 4-10"):
        open_recording(tmp_path, first=4, last=10)


@pytest.mark.parametrize(
    "stems",
    [["9.95", "10", "10.05", "10.1", "10.203", "10.3"], ["1.8", "1.9", "1.10", "1.11", "2.1"]],
)
def test_a_dot_in_a_name_is_a_decimal_point_where_it_can_be(tmp_path, stems):
    write(tmp_path, [f"{stem}.png" for stem in stems])
    assert levels(open_recording(tmp_path).frames()) == list(range(len(stems)))


def test_frames_named_by_unix_time_keep_it(tmp_path):
    write(tmp_path, [f"{1772456410 + step / 4}.png" for step in (0, 1, 2, 3, 9)])
    recording = open_recording(tmp_path)
    assert [frame.time_s for frame in recording.frames()] == [0, 0.25, 0.5, 0.75, 2.25]
    assert (recording.stamped_s, recording.notes) == (1772456410, [])


@pytest.mark.parametrize(
    ("frame", "copy"), [("{}-capture.jpg", "{}-analyse.jpg"), ("f{}.jpg", "f{}_mask.png")]
)
def test_a_second_series_is_left_out(tmp_path, frame, copy):
    write(tmp_path, [copy.format(number) for number in range(5)], size=(8, 8))
    recording = open_recording(write(tmp_path, [frame.format(n) for n in range(5)]), fps=5)
    assert levels(recording.frames()) == [0, 1, 2, 3, 4]
    assert "Other pictures (5) are left out" in recording.notes[0]


@pytest.mark.parametrize("cameras", [("left", "right"), ("cam1", "cam2")])
def test_two_cameras_frames_in_one_folder_are_refused(tmp_path, cameras):
    write(tmp_path, [f"{camera}_{number}.png" for camera in cameras for number in range(3)])
    with pytest.raises(InputError, match="two series of frames"):
        open_recording(tmp_path)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize(("orientation", "turns"), [(6, 1), (3, 2), (8, 3)])
def test_pictures_are_turned_as_their_exif_data_say(tmp_path, suffix, orientation, turns):
    upright = np.zeros((32, 64), np.uint8)
    upright[:16, :16] = 200
    exif = Image.Exif()
    exif[274] = orientation
    for index in range(2):
        Image.fromarray(np.rot90(upright, turns)).save(tmp_path / f"{index}.{suffix}", exif=exif)
    recording = open_recording(tmp_path)
    assert next(recording.frames()).luma == pytest.approx(upright.astype(int), abs=20)
    assert next(recording.colour_frames(0))[1].width == 64


def test_large_jpegs_are_decoded_smaller(tmp_path):
    recording = open_recording(write(tmp_path, ["0.jpg", "1.jpg"], size=(1920, 1080)))
    assert next(recording.frames(width_px=320)).luma.shape == (270, 480)
    assert next(recording.frames()).luma.shape == (1080, 1920)


def test_sixteen_bit_pictures_are_scaled_not_clipped(tmp_path):
    for index in range(2):
        Image.fromarray(np.full((8, 8), 100 * 256, np.uint16)).save(tmp_path / f"{index}.png")
    assert next(open_recording(tmp_path).frames()).luma.max() == 100


def test_bad_folders_get_one_clear_message(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        open_recording(tmp_path / "absent")
    with pytest.raises(InputError, match="holds no frames"):
        open_recording(tmp_path)
    for name in ("0.jpg", "1.jpg"):
        (tmp_path / name).write_text("no picture")
    with pytest.raises(InputError, match="none of the frames"):
        open_recording(tmp_path)
    write(tmp_path, ["0.jpg", "1.jpg", "3.jpg"])
    write(tmp_path, ["2.jpg"], size=(64, 48))
    with pytest.raises(InputError, match=r"0\.jpg is 32×24, but 2\.jpg is 64×48"):
        open_recording(tmp_path)


@pytest.mark.parametrize("fps", [0, -7, float("nan"), float("inf")])
def test_an_impossible_rate_is_refused(tmp_path, fps):
    with pytest.raises(InputError, match="is no frame rate"):
        open_recording(tmp_path, fps=fps)


def test_views_are_named_by_their_stems(tmp_path):
    frames = write(tmp_path / "west.cam", [f"{index}.jpg" for index in range(9)])
    write(tmp_path, ["north1.jpg"])
    for name in ("north.MP4", "notes.txt", "._north.MP4", "west.cam/preview.mp4"):
        (tmp_path / name).touch()
    assert take_views(tmp_path) == {"north": tmp_path / "north.MP4", "west.cam": frames}
    assert take_views(frames) == {"west.cam": frames}
    (tmp_path / "north.avi").touch()
    with pytest.raises(InputError, match="would both be the view north"):
        take_views(tmp_path)
