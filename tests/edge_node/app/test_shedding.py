"""An edge on a host that gives it a known share of a core."""

from collections import Counter

import numpy as np
import pytest

from common.features.recipe import Recipe
from edge_node.app.shedding import LoadShedder, Workload
from edge_node.extractors import ExtractorSet
from edge_node.images.frames import Frame
from fusion_server.models.recipes import optional_extractors

BASE = 0.05
COSTS = {"trajectories": 0.03, "appearance": 0.06}


def run(cores, seconds, optional=tuple(COSTS), costs=COSTS):
    """What is paused in each second, on a host that gives the edge `cores(second)`."""
    shedder, spent, paused = LoadShedder(), Counter(), []
    for second in range(seconds):
        running = {name: cost for name, cost in costs.items() if name not in shedder.paused}
        needed = BASE + sum(running.values())
        share = min(cores(second) / needed, 1)
        spent.update({name: share * cost for name, cost in running.items()})
        spent.update(all=share * needed, analysed=round(15 * share), lost=15 - round(15 * share))
        own = {name: spent[name] for name in costs}
        shedder.add(Workload(second, spent["analysed"], spent["lost"], spent["all"], own), optional)
        paused.append(shedder.paused)
    return paused


def test_under_heavy_overload_the_dearest_is_paused_first_and_resumed_last():
    paused = run(lambda second: 0.05 if second < 20 else 1, 120)

    assert paused[8] == ("appearance",)
    assert paused[19] == ("appearance", "trajectories")
    assert list(dict.fromkeys(paused[20:])) == [paused[19], paused[8], ()]


@pytest.mark.parametrize(
    ("cores", "enough"), [(0.115, "trajectories"), (0.104, "trajectories"), (0.09, "appearance")]
)
def test_no_more_is_paused_than_makes_room_and_retries_grow_rare(cores, enough):
    paused = run(lambda second: cores, 1800)

    assert set(paused) == {(), (enough,)}
    assert 0 < paused[900:].count(()) < 0.02 * 900


def test_a_stall_or_a_cheap_extractor_pauses_nothing():
    assert not any(run(lambda second: 0 if 10 <= second < 13 else 1, 30))
    assert not any(run(lambda second: 0.02, 30, costs=dict.fromkeys(COSTS, 0.002)))


def test_a_view_keeps_one_detector():
    assert optional_extractors(["appearance", "crowd"]) == ("trajectories", "appearance")
    assert not any(run(lambda second: 0.09, 30, optional=()))
    paused = run(lambda second: 0.02, 30, optional_extractors(["appearance", "behaviour"]))
    assert paused[-1] == ("trajectories",)


def test_a_paused_extractor_gives_no_tables_until_it_is_resumed():
    extractors = ExtractorSet(Recipe().for_detectors(["behaviour"]))
    grey, flow = np.zeros((96, 160), np.uint8), np.zeros((2, 48, 80), np.float32)
    found = []
    for second, paused in enumerate([(), ("trajectories",), ()]):
        extractors.paused = paused
        found.append(bool(extractors.extract(Frame(second, grey, second), grey, flow)))
    assert found == [True, False, True]
