"""A scene that learns, driven by its footage alone: the server's own objects, with no clock."""

import itertools
from dataclasses import replace

from common.config.site import SceneConfig
from fusion_server.learning import overview
from fusion_server.learning.activity import ActivityLearner
from fusion_server.learning.event_spans import EventSpan
from fusion_server.learning.job import run_job
from fusion_server.learning.learner import SceneLearner
from fusion_server.learning.recorder import SegmentRecorder
from fusion_server.learning.segment_store import MAX_SEGMENTS
from fusion_server.models.store import ModelStore
from fusion_server.scoring.scene import Scene

MONDAY_S = 1_799_020_800.0
"""4 January 2027, 00:00 UTC."""


def scene_config(views, **settings):
    """`views` are names, or a mapping from names to their cameras' settings."""
    cameras = views if isinstance(views, dict) else {view: {} for view in views}
    cameras = {view: {"source": "simulated", **camera} for view, camera in cameras.items()}
    return SceneConfig.model_validate({"cameras": cameras, **settings})


class SimulatedScene:
    """Making another on the same folder is a restart after a crash. Training takes no time."""

    def __init__(self, folder, config, now_s=MONDAY_S, max_segments=MAX_SEGMENTS):
        self.folder, self.now_s = folder, now_s
        self.scene = Scene("plaza", config, ModelStore(folder).live())
        self.recorder = SegmentRecorder("plaza")
        live = {detector: model.version for detector, model in self.scene.models.items()}
        self.learner = SceneLearner(
            "plaza", folder, config, self.recipes, live, max_segments=max_segments
        )
        self._week = ActivityLearner(folder)
        self.events = []
        self.trainings = []
        self.judged_views = set()
        """The views that had a score in the latest frames."""

    @property
    def recipes(self):
        return {name: camera.recipe for name, camera in self.scene.cameras.items()}

    @property
    def status(self):
        return overview.status(self.learner, self.now_s)

    @property
    def version(self):
        return self.scene.models["crowd"].version if self.scene.models else None

    def configure(self, config):
        self.scene.configure(config)
        self.learner.configure(config, self.recipes, self.now_s)

    def play(self, frames, batch=25, train=True):
        """Returns the events that these frames closed."""
        frames, before = iter(frames), len(self.events)
        while some := list(itertools.islice(frames, batch)):
            steps = self.scene.pipeline.add(some)
            self.now_s = some[-1].time_s
            self.events += [event for step in steps for event in step.events if event.closed]
            self.judged_views = {v for j in steps[-1].frame_scores for v in j.view_scores}
            for footage in self.recorder.add(
                steps, self.recipes, self.scene.pipeline.tracker.active
            ):
                self.learner.keep(footage)
            if self.status.waiting_for:
                self.learner.pending = self.recorder.pending()
            if train:
                self.train()
        return self.events[before:]

    def learn_week(self):
        """What the server does every few minutes for the activity by hour."""
        hours = self.scene.pipeline.hours
        hours.use(self._week.update(hours.drain(), [], self.scene.config, self.now_s))

    def flush(self):
        for footage in self.recorder.flush():
            self.learner.keep(footage)
        self.learner.pending = ()

    def train(self):
        while self.learner.wanted(self.now_s):
            self.flush()
            if request := self.learner.wanted(self.now_s):
                self.finish(self.learner.begin(request, self.now_s))

    def finish(self, job):
        request, outcome = self.learner.running.request, run_job(job)
        self.trainings.append((self.now_s, request.origin, outcome))
        if live := self.learner.finish(outcome, self.now_s):
            self.scene.use(live)

    def mark(self, event, mark):
        marked = replace(EventSpan.of(event), mark=mark, event_id="id")
        self.learner.update_marks([marked], self.now_s)

    def retrain(self):
        """Returns the candidate's entry on the shelf."""
        self.flush()
        self.learner.request("ada", self.now_s)
        self.train()
        assert not self.learner.failures, self.learner.failures
        return self.learner.model_store.entries[max(self.learner.model_store.entries)]

    def make_live(self, version):
        self.learner.make_live(self.learner.model_store.entries[version], "ada", self.now_s)
        for live in ModelStore(self.folder).live():
            self.scene.use(live)
