"""Camera health on the generated crowd, and on real footage."""

import itertools
import math

import cv2
import numpy as np
import pytest

from common.features.descriptor import slot_of
from edge_node.health.image_health import ImageHealth
from edge_node.images.frames import Frame
from edge_node.images.resize import Resizer
from edge_node.sources.recordings import open_recording
from tests.support.rtsp import ffmpeg
from tests.support.videos import FPS, covered, crowd, grey, there_and_back, turned, write_video


def scene(seconds, view=0):
    loop = itertools.cycle(grey(there_and_back(crowd(8, view))))
    return list(itertools.islice(loop, round(seconds * FPS)))


def changed(pictures, change):
    return [np.clip(change(p.astype(np.float32)), 0, 255).astype(np.uint8) for p in pictures]


def noisy(pictures, level):
    noise = np.random.default_rng(0)
    return changed(pictures, lambda p: p + level * noise.standard_normal(p.shape, np.float32) + 0.5)


def lettered(pictures):
    """With a burned-in clock and name."""
    for number, picture in enumerate(pictures):
        picture = picture.copy()
        clock = f"2031-05-04 Sun 21:{number // FPS // 60:02}:{number // FPS % 60:02}"
        for text, place in ((clock, (8, 16)), ("Camera 01", (245, 168))):
            cv2.putText(picture, text, place, cv2.FONT_HERSHEY_SIMPLEX, 0.33, 255, 1, cv2.LINE_AA)
        yield picture


def watched(pictures, sight=None, step_s=1 / FPS):
    """The condition after each picture, or "doubt" while it is ok but not usable."""
    frames = (Frame(n * step_s, picture, n, key=True) for n, picture in enumerate(pictures))
    return verdicts(frames, sight)


def verdicts(frames, sight=None):
    sight, found = sight or ImageHealth(), []
    for frame in frames:
        sight.add(frame, frame.luma)
        found.append(
            "doubt" if sight.condition == "ok" and not sight.is_usable else sight.condition
        )
    return found


def through_encoder(folder, pictures, **options):
    video = write_video(folder / "a.mp4", pictures, keyframe_s=2, preset="veryfast", **options)
    return verdicts(open_recording(video).frames())


def constant(bits):
    return {"crf": "-1", "b": str(bits), "maxrate": str(bits), "bufsize": str(2 * bits)}


@pytest.mark.parametrize("rate", [{"crf": "23"}, {"crf": "28"}, constant(150_000)], ids=str)
@pytest.mark.parametrize("overlay", [list, lettered])
def test_a_picture_that_freezes_is_frozen_until_it_moves(tmp_path, rate, overlay):
    moving = scene(3)
    pictures = overlay([*moving, *[moving[-1]] * 100, *scene(15)[130:]])
    found = through_encoder(tmp_path, pictures, **rate)
    assert set(found[:30]) == set(found[142:]) == {"ok"}
    assert set(found[90:130]) == {"frozen"}
    assert set(found[130:139]) == {"doubt"}


def test_the_jump_after_a_short_freeze_is_held_back():
    found = watched([*scene(3), *[scene(3)[-1]] * 20, *scene(7)[50:]])
    assert set(found[:50]) == set(found[62:]) == {"ok"}
    assert set(found[50:59]) == {"doubt"}


@pytest.mark.parametrize("overlay", [list, lettered])
def test_an_empty_room_that_is_frozen_from_the_start_is_found_by_its_keyframes(tmp_path, overlay):
    found = through_encoder(tmp_path, overlay(scene(0.1) * 100), qp="30", crf="-1")
    assert set(found[60:]) == {"frozen"}


def test_one_jpeg_sent_over_and_over_is_frozen():
    assert watched(scene(0.1) * 90)[-1] == "frozen"


@pytest.mark.parametrize("rate", [{"crf": "23"}, {"crf": "38"}, constant(40_000)], ids=str)
@pytest.mark.parametrize("overlay", [list, lettered])
def test_a_room_that_empties_and_stays_still_is_not_frozen(tmp_path, rate, overlay):
    empty = np.median(scene(8)[::4], axis=0).astype(np.uint8)
    pictures = overlay([*scene(3), *noisy([empty] * 130, 0.7)])
    assert set(through_encoder(tmp_path, pictures, **rate)) == {"ok"}


def test_people_who_hold_still_before_a_noisy_sensor_are_not_frozen(tmp_path):
    moving = scene(3)
    pictures = noisy([*moving, *[moving[-1]] * 90], 3)
    assert set(through_encoder(tmp_path, pictures, crf="20")) == {"ok"}


def test_someone_still_in_clean_footage_is_not_frozen_until_the_stream_freezes(footage, tmp_path):
    ffmpeg(
        *["-i", footage / "up-fall/train/lie-a11t1/cam1.mp4"],
        *["-vf", "fps=12.5,tpad=stop_mode=clone:stop_duration=12", "-c:v", "libx264"],
        *["-crf", 24, "-bf", 0, "-g", 25, "-threads", 1, tmp_path / "a.mp4"],
    )
    found = verdicts(open_recording(tmp_path / "a.mp4").frames())
    assert set(found[:-150]) == {"ok"}
    assert set(found[-65:-25]) == {"frozen"}


@pytest.mark.parametrize("level", [10, 120, 230])
@pytest.mark.parametrize("seconds", [0.1, 1, 2])
def test_a_covered_lens_is_dark_and_its_onset_is_held_back(level, seconds):
    found = watched(lettered([*scene(3), *covered(scene(9)[30:], seconds, level), *scene(4)]))
    assert set(found[:30]) == {"ok"}
    assert "ok" not in found[30 + round(seconds * FPS / 4) : 90]
    assert set(found[75:90]) == {"dark"}
    assert set(found[-10:]) == {"ok"}


SIDES = {"left": 0, "top": 1, "right": 2, "bottom": 3}


def covered_from(side, pictures, seconds, level):
    sideways = [np.rot90(picture, SIDES[side]) for picture in pictures]
    return [np.rot90(each, -SIDES[side]).copy() for each in covered(sideways, seconds, level)]


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize(("seconds", "level"), [(3, 230), (10, 10)])
def test_a_slow_cover_is_held_back_as_it_comes_and_as_it_goes(side, seconds, level):
    coming = covered_from(side, scene(seconds + 6)[30:], seconds, level)
    found = watched(lettered([*scene(3), *coming, *coming[::-1], *scene(3)[::-1]]))
    # By then its blurred edge has faded the outermost pixels by half.
    onset = math.ceil(0.05 * seconds * FPS)
    assert set(found[:30]) == set(found[-10:]) == {"ok"}
    assert "ok" not in found[30 + onset : -31 - onset]
    assert found[29 + len(coming)] == "dark"
    assert set(found) == {"ok", "doubt", "dark"}


def test_the_rest_of_the_picture_is_scored_when_a_cover_stops_part_way():
    pictures = scene(9)
    cover = list(covered(pictures[30:40], 4))
    stopped = [np.hstack([cover[-1][:, :90], picture[:, 90:]]) for picture in pictures[40:]]
    found = watched([*pictures[:30], *cover, *stopped])
    assert set(found[33:40]) == {"doubt"}
    assert set(found[55:]) == {"ok"}


@pytest.mark.parametrize("seconds", [1, 4])
def test_someone_who_passes_close_to_the_lens_is_scored(seconds):
    def passing(picture, share):
        body, x = np.zeros(picture.shape, np.float32), round(480 * share) - 80
        cv2.ellipse(body, (x, 150), (55, 95), 0, 0, 360, 1, cv2.FILLED)
        cv2.circle(body, (x, 30), 30, 1, cv2.FILLED)
        body = cv2.blur(body, (7, 7))
        return (picture * (1 - body) + 30 * body).astype(np.uint8)

    pictures = scene(5 + seconds)
    shares = np.clip((np.arange(len(pictures)) - 30) / (seconds * FPS), 0, 1)
    found = watched(map(passing, pictures, shares))
    # They look like a cover only while they fill most of a side.
    assert set(found[30 + 3 * seconds : 30 + 8 * seconds]) == {"ok"}
    assert len(found) - found.count("ok") <= FPS / 2


def test_a_black_picture_full_of_noise_is_dark():
    assert watched(lettered(noisy(changed(scene(4), lambda p: 0 * p + 20), 3)))[-1] == "dark"


@pytest.mark.parametrize(("share", "seconds"), [(0.1, 0.5), (0.3, 0.1), (0.3, 2), (1.0, 1)])
def test_a_turned_camera_stays_so_until_it_is_turned_back(share, seconds):
    found = watched(lettered([*scene(3), *turned(scene(23)[30:], share, seconds), *scene(4)]))
    assert set(found[:30]) == {"ok"}
    assert "ok" not in found[32:230]
    assert set(found[110:230]) == {"turned_away"}
    assert set(found[-10:]) == {"ok"}


def test_the_view_is_remembered_through_a_restart_until_the_aim_changes(tmp_path):
    def restarted(view, aim):
        return watched(scene(6, view), ImageHealth(aim=aim, reference=tmp_path / "aim.npz"))

    assert set(restarted(0, aim=0)) == {"ok"}
    assert restarted(1, aim=0)[-1] == "turned_away"
    assert set(restarted(1, aim=0)) == {"turned_away"}
    assert restarted(0, aim=0)[-1] == "ok"
    assert set(restarted(1, aim=1)) == {"ok"}
    assert restarted(0, aim=1)[-1] == "turned_away"


def test_a_damaged_reference_is_replaced(tmp_path, caplog):
    (tmp_path / "aim.npz").write_bytes(b"PK\x03\x04 half a file")
    assert set(watched(scene(3), ImageHealth(reference=tmp_path / "aim.npz"))) == {"ok"}
    assert "cannot be read" in caplog.text
    assert watched(scene(6, 1), ImageHealth(reference=tmp_path / "aim.npz"))[-1] == "turned_away"


def train(pictures, speed_px):
    """Carriages that fill the lower two thirds of the picture."""
    side = np.full((120, 400), 170, np.uint8)
    for left in range(10, 400, 50):
        cv2.rectangle(side, (left, 20), (left + 30, 60), 40, cv2.FILLED)
        cv2.putText(side, str(left), (left, 95), cv2.FONT_HERSHEY_SIMPLEX, 0.5, 60, 2)
    for number, picture in enumerate(pictures):
        yield np.vstack([picture[:60], np.roll(side, number * speed_px, axis=1)[:, :320]])


def swaying(pictures):
    for number, picture in enumerate(pictures):
        move = np.array([[1, 0, 3 * np.sin(number)], [0, 1, 2 * np.cos(1.3 * number)]], np.float32)
        yield cv2.warpAffine(picture, move, picture.shape[::-1], borderMode=cv2.BORDER_REFLECT)


SPOTLIGHT = np.exp(-(np.linspace(-1.5, 1.5, 320) ** 2) - np.linspace(-2, 0, 180)[:, None] ** 2)
HARMLESS = {
    "lights dim": lambda pictures: changed(pictures, lambda p: 0.3 * p),
    "glare": lambda pictures: changed(pictures, lambda p: 1.5 * p),
    "infrared": lambda pictures: noisy(changed(pictures, lambda p: (255 - p) * SPOTLIGHT), 3),
    "a train passes": lambda pictures: train(pictures, 23),
    "a train stops": lambda pictures: train(pictures, 0),
    "the pole sways": swaying,
    "a knock": lambda pictures: turned(pictures, 0.015, 0.1),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_no_fault_is_found_in(name):
    found = watched(lettered([*scene(3), *HARMLESS[name](scene(13)[30:]), *scene(17)[130:]]))
    assert set(found) <= {"ok", "doubt"}
    assert set(found[55:130]) == set(found[-10:]) == {"ok"}


def test_a_camera_that_shakes_violently_is_never_held_back():
    jolts = np.random.default_rng(0).uniform(-10, 10, (100, 2))
    shaken = [
        cv2.warpAffine(picture, np.c_[np.eye(2), jolt], (320, 180), borderMode=cv2.BORDER_REFLECT)
        for picture, jolt in zip(scene(13)[30:], jolts, strict=True)
    ]
    assert set(watched(lettered([*scene(3), *shaken]))) == {"ok"}


def test_a_bolting_crowd_is_never_held_back():
    assert set(watched(grey(crowd(7, seed=2, bolts=(3,))))) == {"ok"}


def test_dusk_that_changes_the_whole_view_is_followed(tmp_path):
    # At its end nothing is left of the day, as where lit signs take over from sunlit walls.
    day, night = scene(0.1)[0], scene(0.1, view=1)[0][::-1]
    dusk = (cv2.addWeighted(day, 1 - x, night, 0.6 * x, 0) for x in np.linspace(0, 1, 900))
    sight = ImageHealth(reference=tmp_path / "aim.npz")
    assert set(watched(noisy(dusk, 1), sight, step_s=1.5)) == {"ok"}
    assert set(watched(noisy([day] * 60, 1), ImageHealth(reference=tmp_path / "aim.npz"))) == {"ok"}


def test_what_is_masked_is_not_judged():
    left = (((0, 0), (0.6, 0), (0.6, 1), (0, 1)),)
    pictures = [*scene(3), *itertools.islice(covered(scene(6)[30:], 2), 10)]
    assert "doubt" in watched(pictures)
    assert set(watched(pictures, ImageHealth(left))) == {"ok"}


REAL_FOOTAGE = [
    *("umn-1", "umn-2", "ucsd-ped2", "pets-12-34", "epfl-terrace", "epfl-campus", "up-fall"),
    *("gmdcsa-bedroom", "pets2006-bag", "aboda-4", "Crowd_PETS09", "caviar"),
    "ut-interaction-1",
    *("wallflower-bootstrap", "pets2001-clouds", "intel-kiosk", "cdnet-tree", "cdnet-traffic"),
]


@pytest.mark.parametrize("name", REAL_FOOTAGE)
def test_no_frame_of_the_real_footage_is_held_back(footage, name):
    recordings = sorted([*(footage / name).rglob("*.mp4"), *(footage / name).rglob("View_001")])
    assert recordings
    for path in recordings:
        sight, slots, resizer = ImageHealth(), set(), None

        def wants(time_s, slots=slots):
            return slot_of(time_s, 15) not in slots

        # The long takes of one person in a room would take most of the time.
        most = 100 if "up-fall" in path.parts else None
        for frame in itertools.islice(open_recording(path).frames(wants=wants), most):
            slots.add(slot_of(frame.time_s, 15))
            resizer = resizer or Resizer(frame.luma.shape, 320)
            sight.add(frame, resizer.shrink(frame.luma))
            assert sight.is_usable, (path, frame.index, sight.condition)
