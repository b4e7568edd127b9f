import pytest

from common.features.trajectories import MOVER_CUES, STAY_CUES
from fusion_server.domain.events import explanation, headline, headline_of
from fusion_server.domain.frames import Cause


def test_the_sentence_says_what_was_seen_where_and_by_whom():
    causes = [Cause(view, "speed", (0.7, 0.0, 0.9, 0.2)) for view in ("north", "east", "south")]
    assert headline(causes) == "Unusually fast movement"
    assert explanation(causes) == (
        "Something moved much faster than is usual there, at the top right of the picture from "
        "north. It was abnormal in east and south too."
    )


def test_a_large_region_is_not_called_the_middle():
    assert "across most of" in explanation([Cause("north", "speed", (0.0, 0.1, 1.0, 0.9))])


@pytest.mark.parametrize("reason", ["direction", "trajectory", *MOVER_CUES, *STAY_CUES])
def test_each_detectors_reason_has_words_of_its_own(reason):
    assert headline_of(reason) != headline_of("unknown")
