import pytest

from common.errors import InputError
from viewfuse.demo.prepare import FootageSelection, choose_playlist


def unpack(folder, sequence, frames, views=(1, 2, 3, 4)):
    for view in views:
        (place := folder / sequence / f"View_{view:03}").mkdir(parents=True)
        for number in range(frames):
            (place / f"frame_{number:04}.jpg").touch()


def shortened(takes):
    return [["/".join(source.split("/")[-3:]) for source in take] for take in takes]


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pets")
    unpack(folder / "S0_CC/Crowd_PETS09", "S0/City_Center/Time_14-55", 500)
    unpack(folder / "S2_L2/Crowd_PETS09", "S2/L2/Time_14-55", 436)
    unpack(folder / "S1_L3/Crowd_PETS09", "S1/L3/Time_14-17", 9)
    unpack(folder / "S3_HL/Crowd_PETS09", "S3/High_Level/Time_14-16", 9, views=(1, 2, 3))
    unpack(folder / "S1_L1/Crowd_PETS09", "S1/L1/Time_13-57", 9)
    return folder


def test_all_of_pets_gives_the_papers_sequences_on_three_views(pets):
    playlist = choose_playlist(pets, FootageSelection())
    assert shortened(playlist.training) == [
        [f"City_Center/Time_14-55/View_00{view}@0-399" for view in (1, 2, 3)]
    ]
    assert [take[2] for take in shortened(playlist.replay)] == [
        "City_Center/Time_14-55/View_003@400-",
        "L3/Time_14-17/View_003",
        "High_Level/Time_14-16/View_003",
    ]
    assert "Missing" not in " ".join(playlist.notes)


def test_other_sequences_and_views_can_be_chosen(pets):
    playlist = choose_playlist(
        pets, FootageSelection(["S2/L2/14-55@10-"], ["Time_13-57@-5"], ["4", "View_001"])
    )
    assert shortened(playlist.training) == [[f"L2/Time_14-55/View_00{v}@10-" for v in (4, 1)]]
    assert shortened(playlist.replay) == [[f"L1/Time_13-57/View_00{v}@0-5" for v in (4, 1)]]
    assert "camera-1 is View_004" in playlist.notes[1]


def test_a_view_that_one_sequence_lacks_is_no_camera(pets):
    playlist = choose_playlist(pets, FootageSelection(views=["1", "4"]))
    assert playlist.cameras == ["camera-1"]
    assert playlist.notes[-1].endswith("no cameras: View_004.")


def test_a_partial_copy_says_what_is_missing(footage):
    playlist = choose_playlist(footage / "Crowd_PETS09", FootageSelection())
    assert shortened(playlist.training) == [["L2/Time_14-55/View_001@0-345"]]
    assert shortened(playlist.replay) == [
        ["L2/Time_14-55/View_001@346-"],
        ["L1/Time_13-57/View_001"],
    ]
    assert "14-17 and 14-16" in playlist.notes[2]
    assert "View_002 and View_003" in playlist.notes[3]


@pytest.mark.parametrize(("name", "cameras"), [("umn-1", 1), ("epfl-campus", 3), ("up-fall", 2)])
def test_a_data_set_trains_on_train_and_replays_test(footage, name, cameras):
    playlist = choose_playlist(footage / name, FootageSelection())
    assert len(playlist.cameras) == cameras
    for takes, split in ((playlist.training, "train"), (playlist.replay, "test")):
        assert len(takes) == len(list((footage / name / split).iterdir()))
        assert all(f"/{split}/" in source for take in takes for source in take)


@pytest.mark.parametrize(
    ("wishes", "message"),
    [
        (
            FootageSelection(replay=["12-34"]),
            "no sequence 12-34. It has S0/City_Center/Time_14-55, ",
        ),
        (FootageSelection(views=["7"]), "No view among View_007"),
        (FootageSelection(train=["14-55@9-1"]), "ends before it starts"),
    ],
)
def test_a_wish_that_cannot_be_met_is_explained(pets, wishes, message):
    with pytest.raises(InputError, match=message):
        choose_playlist(pets, wishes)


def test_a_folder_without_footage_is_explained(tmp_path):
    with pytest.raises(InputError, match="holds no PETS sequence"):
        choose_playlist(tmp_path, FootageSelection())
