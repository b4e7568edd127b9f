from dataclasses import dataclass

from fusion_server.domain.frames import Cause, FrameScore


def redness(descriptor):
    table = (descriptor.tables or {}).get("redness")
    return None if table is None else float(table[0, 0])


@dataclass
class ToyModel:
    recipes: dict
    summary: object
    threshold: float
    detector = "toy"

    @property
    def scored_views(self):
        return frozenset(self.recipes)

    def scorer(self):
        return ToyScorer(self.threshold, {})

    def parts(self):
        return {"threshold": self.threshold}, {}


@dataclass
class ToyScorer:
    threshold: float
    latest: dict

    def score(self, frames):
        return [self._score(frame) for frame in frames]

    def _score(self, frame):
        for view, descriptor in frame.views.items():
            if (red := redness(descriptor)) is not None:
                self.latest[view] = red / self.threshold
        scores = {view: score for view, score in self.latest.items() if view in frame.views}
        if not scores:
            return None
        view = max(scores, key=scores.get)
        causes = (Cause(view, "red", (0, 0, 1, 1)),)
        return FrameScore(frame.time_s, "toy", scores[view], scores, causes)


def restore(recipes, summary, meta, arrays):
    return ToyModel(recipes, summary, meta["threshold"])
