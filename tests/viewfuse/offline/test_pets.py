import pytest

from common.errors import InputError
from viewfuse.offline.pets import choose, find_sequences


def unpack(folder, frames):
    folder.mkdir(parents=True)
    for number in range(frames):
        (folder / f"frame_{number:04}.jpg").touch()
    (folder / "Thumbs.db").touch()


@pytest.fixture
def archives(tmp_path):
    unpack(tmp_path / "S0_CC/Crowd_PETS09/S0/City_Center/Time_14-55/View_001", 5)
    unpack(tmp_path / "S0_CC_more/Crowd_PETS09/S0/City_Center/Time_14-55/View_002", 4)
    unpack(tmp_path / "S2_L2/Crowd_PETS09/S2/L2/Time_14-55/View_001", 9)
    unpack(tmp_path / "S1_L1/Crowd_PETS09/S1/L1/Time_13-57/View_001", 2)
    unpack(tmp_path / "S0_RF/Crowd_PETS09/S0/Regular_Flow/Time_13-57/View_001", 3)
    unpack(tmp_path / "S0_BG/Crowd_PETS09/S0/Background/View_003/Time_13-06", 2)
    unpack(tmp_path / "__MACOSX/Crowd_PETS09/S3/High_Level/Time_14-16/View_001", 2)
    (tmp_path / "loop").symlink_to(tmp_path)
    return tmp_path


def test_sequences_are_found_under_each_archives_own_root(archives):
    found = {
        sequence.name: {number: view.frame_count for number, view in sequence.views.items()}
        for sequence in find_sequences(archives)
    }
    assert found == {
        "S0/Background/Time_13-06": {3: 2},
        "S0/City_Center/Time_14-55": {1: 5, 2: 4},
        "S0/Regular_Flow/Time_13-57": {1: 3},
        "S1/L1/Time_13-57": {1: 2},
        "S2/L2/Time_14-55": {1: 9},
    }


@pytest.mark.parametrize(
    ("wanted", "name"),
    [
        ("14-55", "S0/City_Center/Time_14-55"),
        ("time_14-55", "S0/City_Center/Time_14-55"),
        ("S2/L2/Time_14-55/", "S2/L2/Time_14-55"),
        ("s2\\14-55", "S2/L2/Time_14-55"),
        ("13-57", "S0/Regular_Flow/Time_13-57"),
    ],
)
def test_the_papers_sequence_is_chosen_and_then_the_longest(archives, wanted, name):
    assert choose(find_sequences(archives), wanted).name == name


def test_a_sequence_that_is_absent_is_not_replaced_by_another(archives):
    assert choose(find_sequences(archives), "14-16") is None
    assert choose(find_sequences(archives), "S3/14-55") is None


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(InputError, match="nowhere is not a folder"):
        find_sequences(tmp_path / "nowhere")
