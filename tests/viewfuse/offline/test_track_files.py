import gzip

import numpy as np
import pytest

from common.errors import InputError
from common.features import trajectories as layout
from tests.support.boxes import RECIPE, described, track
from viewfuse.offline.tracks import files
from viewfuse.offline.tracks.files import holds_tracks, read_tracks
from viewfuse.offline.tracks.view import TrackFile

MOT = "1,7,10,20,30,40,1,-1,-1,-1\n2,7,10,20,30,40,1,-1,-1,-1\n2,8,1.5,2,3,4,1,-1,-1,-1\n"
CAVIAR = """<?xml version="1.0"?><dataset name="Walk1">
<frame number="0"><objectlist><object id="7"><box xc="25" yc="40" w="30" h="40"/></object>
</objectlist><grouplist><group id="8"><box xc="9" yc="9" w="9" h="9"/></group></grouplist></frame>
<frame number="1"><objectlist><object id="7"><box xc="25" yc="40" w="30" h="40"/></object>
<object id="8"><box xc="3" yc="4" w="3" h="4"/></object></objectlist></frame></dataset>"""
# The objects' own spans are wrong, their id is the same, and two spans overlap.
VIPER = """<viper xmlns="urn:viper" xmlns:data="urn:data"><data><sourcefile>
<object id="3" name="person" framespan="0:900"><attribute name="bbox">
<data:bbox framespan="0:1" x="9" y="9" width="9" height="9"/>
<data:bbox framespan="0:0 1:1" x="10" y="20" width="30" height="40"/></attribute></object>
<object id="3" name="person" framespan="5:6"><attribute name="bbox">
<data:bbox framespan="1:1" x="1.5" y="2" width="3" height="4"/></attribute></object>
</sourcefile></data></viper>"""


def named(header):
    """The boxes of `MOT` under a header. Columns that are no part of them hold 99."""
    lines = [header]
    for line in MOT.split():
        frame, identity, left, top, w, h = map(float, line.split(",")[:6])
        values = {"frame": frame, "id": identity, "track_id": identity}
        values |= dict.fromkeys(["bb_left", "x_min", "x1"], left) | {"x_center": left + w / 2}
        values |= dict.fromkeys(["bb_top", "y_min", "y1"], top) | {"y_center": top + h / 2}
        values |= {"w": w, "bb_width": w, "x_max": left + w, "x2": left + w}
        values |= {"h": h, "bb_height": h, "y_max": top + h, "y2": top + h}
        lines.append(",".join(str(values.get(name, 99)) for name in header.split(",")))
    return "\n".join(lines) + "\n"


def track_extent(path, fps):
    view = TrackFile(path, fps, 0, None)
    return view.first, view.frame_count, view.fps


def describe_tracks(path, recipe, fps):
    return TrackFile(path, fps, 0, None).descriptors(recipe)


def saved(tmp_path, name, content):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("gt.txt", MOT),
        ("GT.TXT.GZ", gzip.compress(MOT.encode())),
        ("unpacked.txt.gz", MOT),
        ("windows.csv", "\ufeff" + MOT.replace("\n", "\r\n\r\n") + ",,,,,,,,,\r\n"),
        ("german.csv", MOT.replace(",", ";").replace(".", ",")),
        ("spaces.txt", MOT.replace(",", "  ")),
        ("tabs.tsv", MOT.replace(",", "\t")),
        ("titled.csv", "Monday, camera 2\nFrame,ID,bb_left,bb_top,bb_width,bb_height\n" + MOT),
        ("reordered.csv", "id,frame,w,h,x,y\n7,1,30,40,10,20\n7,2,30,40,10,20\n8,2,3,4,1.5,2"),
        ("from-0.txt", "0,7,10,20,30,40\n1,7,10,20,30,40\n1,8,1.5,2,3,4"),
        ("world.csv", named("frame,id,x,y,z,conf,bb_left,bb_top,bb_width,bb_height")),
        ("classes.csv", named("frame_width,frame,class_id,track_id,bb_left,bb_top,w,h")),
        ("corners.csv", named("frame,id,x_min,y_min,x_max,y_max")),
        ("corners-1.csv", named("frame,id,width,height,x1,y1,x2,y2")),
        ("centres.csv", named("frame,id,x_center,y_center,w,h")),
        ("numpy.txt", "# " + named("id,frame,bb_left,bb_top,w,h")),
        ("joined.csv", named("frame,id,bb_left,bb_top,w,h") * 2),
        ("reversed.txt", "\n".join(MOT.split()[::-1] * 2)),
        ("unseen.txt", MOT + "1,8,5,5,0,0\n1,9,5,5,1e-300,1e-300\n"),
        ("caviar.xml", CAVIAR),
        ("wide.xml", CAVIAR.encode("utf-16")),
        ("viper.xml.gz", gzip.compress(VIPER.encode())),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_each_form_gives_the_same_boxes(tmp_path, name, content):
    path = saved(tmp_path, name, content)
    tracks = read_tracks(path)
    assert holds_tracks(path)
    assert (tracks.frames.tolist(), tracks.ids.tolist()) == ([0, 1, 1], [0, 0, 1])
    assert tracks.boxes.tolist() == [[10, 20, 30, 40], [10, 20, 30, 40], [1.5, 2, 3, 4]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "", "holds no boxes"),
        ("a.csv", "frame,id,left,top,width,height\n", "holds no boxes"),
        ("a.xml", "", "damaged XML"),
        ("a.txt", MOT + "3,7,10,twenty,30,40", "line 4: 'twenty' is not a number"),
        ("a.txt", MOT + "3,7,10", "line 4: it has 3 columns"),
        ("a.txt", MOT + "3,7,nan,20,30,40", "line 4: the box is not within"),
        ("a.txt", MOT + "2,7,11,20,30,40", "gives id 7 two boxes in frame 2"),
        ("a.txt", MOT + "1e12,7,11,20,30,40", "frame number is out of range"),
        ("a.txt", "-1,7,10,20,30,40", "frame number is out of range"),
        ("a.txt", MOT + "3,7" + ",1" * 60_000, "line 4: it is over 100,000 characters"),
        ("a.csv", "frame,id,left,xmin,top,w,h\n" + MOT, "'left' and 'xmin' could mean the same"),
        ("a.csv", "frame,class_id,x,y,w,h\n" + MOT, "header does not name all six"),
        ("a.csv", "id,frame,a,b,c,d\n" + MOT, "header does not name all six"),
        ("a.txt", "1,-1,10,20,30,40", "detection that no tracker has followed"),
        ("a.csv", "frame,id,x,y,z,conf\n" + MOT, "header does not name all six"),
        ("a.txt.gz", gzip.compress(MOT.encode())[:-12], "damaged gzip"),
        ("a.xml", CAVIAR[:-30], "damaged XML"),
        ("a.xml", CAVIAR.replace('w="30"', ""), "object 7: the attribute 'w' is missing"),
        ("a.xml", '<!DOCTYPE d [<!ENTITY a "aa">]><dataset>&a;</dataset>', "XML entities"),
        ("a.xml", "<dataset>" * 100, "nested too deeply"),
        ("a.xml", "<dataset/>", "neither CAVIAR nor ViPER"),
        ("a.xml", VIPER.replace('"0:1"', '"0:90000000"'), "Split it into shorter takes"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_a_bad_file_gets_a_message_that_names_the_fault(tmp_path, name, content, message):
    path = saved(tmp_path, name, content)
    assert holds_tracks(path)
    with pytest.raises(InputError, match=message):
        read_tracks(path)


def test_the_size_limit_applies_after_unpacking(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 1 << 20)
    with pytest.raises(InputError, match="holds over 1 MB"):
        read_tracks(saved(tmp_path, "a.txt.gz", gzip.compress(MOT.encode() * 20_000)))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("notes.txt", "Filmed on Monday, at 9."),
        ("labels.csv", "take,first_frame,last_frame\nclip,3,40\n"),
        ("camera.xml", "<settings/>"),
    ],
)
def test_other_files_are_not_taken_for_tracks(tmp_path, name, content):
    assert not holds_tracks(saved(tmp_path, name, content))


def test_too_many_lines_are_refused_before_they_are_read(tmp_path):
    with pytest.raises(InputError, match="over 10,000,000 lines"):
        read_tracks(saved(tmp_path, "a.txt.gz", gzip.compress(b"\n" * 11_000_000, 1)))


def test_text_needs_a_rate_and_xml_has_one(tmp_path):
    with pytest.raises(InputError, match="Give --fps"):
        track_extent(saved(tmp_path, "a.txt", MOT), None)
    later = VIPER.replace("0:1", "500:501").replace("0:0", "500:500").replace("1:1", "501:501")
    assert track_extent(saved(tmp_path, "a.xml", later), None) == (500, 2, 25)


def test_frames_with_nobody_in_them_give_empty_reports(tmp_path):
    frames = "".join(f'<frame number="{number}"><objectlist/></frame>' for number in range(50))
    path = saved(tmp_path, "a.xml", f"<dataset>{frames}</dataset>")
    reports = [found.tables for found in describe_tracks(path, RECIPE, None) if found.tables]
    assert [sum(map(len, tables.values())) for tables in reports] == [0] * 10


@pytest.mark.parametrize("fps", [0.5, 2, 7, 200])
def test_identical_tracks_give_finite_tables_at_any_rate(tmp_path, fps):
    lines = [
        f"{f + 1},{i},{60 * f / fps},9,30,80\n" for f in range(round(20 + 2 * fps)) for i in "123"
    ]
    found = list(describe_tracks(saved(tmp_path, "a.txt", "".join(lines)), RECIPE, fps))
    assert all(np.isfinite(table).all() for d in found for table in (d.tables or {}).values())
    assert any(layout.PAIRS in (descriptor.tables or ()) for descriptor in found)


def test_a_gap_of_days_costs_no_more_than_one_of_a_minute(tmp_path):
    path = saved(tmp_path, "a.txt", MOT + "9000001,7,10,20,30,40")
    descriptors = list(describe_tracks(path, RECIPE, 10))
    assert len(descriptors) < 700
    assert (descriptors[-1].time_s, descriptors[-1].after_cut) == (900_000, True)


def cues(rows, table):
    found = [d.tables[table] for d in described(rows) if table in (d.tables or ())]
    return np.vstack(found)[:, -3:].astype(float)


@pytest.mark.parametrize("gap", [range(0), range(20, 25), range(20, 50), range(1, 80, 2)], ids=str)
def test_gaps_in_a_track_change_neither_speed_nor_acceleration(gap):
    rows = [row for row in track(1, 0, 8, lambda t: (60 * t, 99)) if row[0] not in gap]
    assert np.abs(cues(rows, layout.MOVERS) - [60 / 80, 0, 0]).max() < 0.01


def test_an_id_that_passes_to_someone_else_is_no_burst_of_speed():
    rows = track(1, 0, 8, lambda t: (60 * t, 99 if t < 4 else 400))
    assert np.abs(cues(rows, layout.MOVERS) - [60 / 80, 0, 0]).max() < 0.01


def test_a_stay_outlasts_a_short_occlusion():
    rows = [row for row in track(1, 0, 10.1, lambda t: (99, 99)) if not 30 < row[0] < 60]
    assert cues(rows, layout.STAYS)[-1].tolist() == [10, 10, 0]
