import pytest
from PIL import Image

from common.errors import InputError
from viewfuse.evaluation.dataset import open_dataset, read_labels
from viewfuse.offline.progress import Progress

HEADER = "take,first_frame,last_frame\n"


def frames(folder, suffix="tif"):
    folder.mkdir(parents=True)
    for number in range(1, 11):
        Image.new("L", (16, 16)).save(folder / f"{number:03}.{suffix}")


def spans(folder):
    dataset = open_dataset(folder, None, None, Progress())
    return {t: [(s.first_frame, s.last_frame) for s in found] for t, found in dataset.spans.items()}


@pytest.fixture
def labelled(tmp_path):
    for take in ("train/a", "test/Café 1", "test/007"):
        frames(tmp_path / take)

    def read(text):
        (tmp_path / "labels.csv").write_text(text)
        return spans(tmp_path)

    return read


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "walk,5,1200",
        "\ufefftake;first_frame;last_frame\r\nwalk;5,0;1.200,00\r\n;;\r\n",
        'sep=,\nLabels, May\n\n"Take","First Frame","Last frame (incl.)"\n"walk","5","1,200"\n',
        "note\tlast_frame\ttake\tfirst_frame\rx\t1 200\t walk \t5.0\r",
        ",take,first_frame,last_frame\n0,walk,5.000,1.20E+03\n# checked twice\n",
    ],
)
def test_labels_read_the_same_however_they_were_saved(tmp_path, text):
    (tmp_path / "labels.csv").write_text(text, newline="")
    (label,) = read_labels(tmp_path / "labels.csv")
    assert (label.take, label.frames) == ("walk", (5, 1200))


def test_names_survive_spreadsheets_and_overlapping_spans_merge(labelled):
    found = labelled(HEADER + "7,1,3\n007,3,4\n007,1,3\n'007,7,9\ntest/CAFE\u0301 1.mp4,,\n")
    assert found == {"007": [(1, 4), (7, 9)], "Café 1": []}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "Cafe 2,1,2", 'line 2 labels take "Cafe 2", .*\n.*nearest is "Café 1"'),
        (HEADER + "007,1,10", 'past the end of take "007", which has frames 0 to 9.\n.*from 0'),
        (HEADER + "007,5,1", "before it starts"),
        (HEADER + "007,-1,2", '"-1" is no frame number'),
        (HEADER + "007,1.5,2", '"1.5" is no frame number'),
        (HEADER + "007,1", "an empty cell is no frame number"),
        (HEADER + "007,1,2\n,4,5", "line 3 names no take"),
        (HEADER, "only one class.* no frame"),
        (HEADER + "007,0,9\nCafé 1,0,9", "only one class.* every frame"),
        ("take;first_frame;last_frame\n007;1.000;2", "could be 1 or 1000"),
        ("007,1,2", "no header row"),
        ("take,first_frame,last_frame,take\n", "two columns called take"),
    ],
)
def test_a_bad_label_is_named(labelled, text, message):
    with pytest.raises(InputError, match=message):
        labelled(text)


def test_ucsd_is_read_as_published(tmp_path):
    ped = tmp_path / "UCSDped1"
    for take in ("Train/Train001", "Test/Test001", "Test/Test003"):
        frames(ped / take)
    frames(ped / "Test/Test001_gt", "bmp")
    (ped / "Test/._UCSDped1.m").write_bytes(b"\0")
    (ped / "Test/UCSDped1.m").write_text(
        "TestVideoFile = {};\n% gt_frame = [1:2];\n"
        + "".join(f"TestVideoFile{{end+1}}.gt_frame = [{r}];\n" for r in ("1:10", "2", "2:3, 6:9"))
    )
    assert spans(ped) == {"Test001": [(0, 9)], "Test003": [(1, 2), (5, 8)]}
    with pytest.raises(InputError, match=r"data sets inside it: .*UCSDped1"):
        spans(tmp_path)


def test_labels_may_be_as_wide_as_a_spreadsheet_and_no_wider(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text(HEADER.strip() + "," * 16_000 + "\n" + "a,1,2\n" * 5000)
    assert [label.frames for label in read_labels(path)] == [(1, 2)] * 5000
    path.write_text(HEADER.strip() + "," * 200_000 + "\n" + "a,1,2\n" * 5000)
    with pytest.raises(InputError, match="line 1, has over 16,384 columns"):
        read_labels(path)
