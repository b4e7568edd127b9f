import statistics

from fusion_server.detectors.toy.model import ToyModel, redness

from fusion_server.domain.reports import TrainingSummary


def train(takes, recipes, settings):
    frames = [frame for take in takes for frame in take.frames()]
    found = [redness(descriptor) for frame in frames for descriptor in frame.views.values()]
    found = [red for red in found if red is not None]
    notes = (f"It saw {len(found)} tables, from {frames[0].local_time}.",)
    summary = TrainingSummary(len(takes), len(frames), len(found) / 5, 0.0, 1.0, notes=notes)
    return ToyModel(recipes, summary, statistics.median(found) + 100)
