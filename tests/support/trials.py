"""Trials of the crowd detector on public footage, shared by its guards and its benchmark."""

import functools
from dataclasses import dataclass, replace

import numpy as np
from sklearn.metrics import roc_auc_score

from common.features.recipe import Recipe
from edge_node.images.frames import Frame
from edge_node.pipeline.frame_pipeline import Describer
from edge_node.sources.recordings import open_recording, take_views
from fusion_server.scoring.align import fuse
from tests.support.grid_scene import events, scores, trained
from tests.support.nuisances import degrade


@dataclass(frozen=True)
class Outcome:
    auc: float
    found: bool
    false_events: int
    reasons: set


def describe(frames):
    describer = Describer(Recipe())
    return [descriptor for frame in frames if (descriptor := describer.add(frame))]


@functools.cache
def described(path, first=0, last=None, speed=1, mirrored=False):
    """One view's descriptors. With a `speed` of 2 it has every second frame, so people hurry."""
    frames = open_recording(path, first=first, last=last).frames()
    return describe(
        replace(frame, time_s=frame.time_s / speed, luma=frame.luma[:, :: -1 if mirrored else 1])
        for n, frame in enumerate(frames)
        if n % speed == 0
    )


def take_of(path, noise_view=False, **options):
    views = take_views(path) if path.is_dir() and any(path.glob("*.mp4")) else {"view": path}
    streams = {view: described(source, **options) for view, source in views.items()}
    if noise_view:
        last_s = max(stream[-1].time_s for stream in streams.values())
        noise = pure_noise()
        # Another stretch of it for each take.
        start = len(str(path.parent.name + path.name)) * 7
        streams["noise"] = [
            replace(noise[(start + n) % len(noise)], time_s=n / 15, after_cut=n == 1)
            for n in range(1, int(last_s * 15))
        ]
    return list(fuse(streams, 15))


@functools.cache
def pure_noise():
    random = np.random.default_rng(0)
    return describe(
        Frame(n / 15, random.integers(0, 256, (240, 320), np.uint8), n) for n in range(900)
    )


def outcome(model, normal, abnormal):
    """Of takes that are normal throughout, and takes that are abnormal throughout."""
    low, high = (np.concatenate([scores(model, t) for t in takes]) for takes in (normal, abnormal))
    raised = [events(model, frames) for frames in abnormal]
    return Outcome(
        roc_auc_score([0] * len(low) + [1] * len(high), [*low, *high]),
        all(raised),
        sum(len(events(model, frames)) for frames in normal),
        {event.causes[0].reason for found in raised for event in found},
    )


def pets_surge(footage, **settings):
    """A crowd that walks every way (14-55), against one that walks one way (13-57)."""
    every_way = footage / "Crowd_PETS09/S2/L2/Time_14-55/View_001"
    one_way = footage / "Crowd_PETS09/S1/L1/Time_13-57/View_001"
    model = trained(take_of(every_way, last=345), **settings)
    return outcome(model, [take_of(every_way, first=345)], [take_of(one_way, first=39, last=179)])


def hurried(footage, name, *, swapped=False, speed=3, mirrored=False, noise_view=False):
    """A data set whose abnormal take is its normal one sped up, in another arrangement."""
    (learned,) = (footage / name / "train").iterdir()
    normal = footage / name / "test" / learned.name
    fast = normal.with_stem("walk-3x")
    if swapped:
        learned, normal = normal, learned
    options = {"mirrored": mirrored, "noise_view": noise_view}
    abnormal = take_of(fast, **options) if speed == 3 else take_of(normal, speed=speed, **options)
    model = trained(take_of(learned, **options))
    return outcome(model, [take_of(normal, **options)], [abnormal])


@functools.cache
def model_of(dataset):
    return trained(*(take_of(path) for path in sorted((dataset / "train").iterdir())))


# The data set, a test take, and when its abnormal part starts.
NUISANCE_TAKES = {
    "umn-1": [("clip02.mp4", 412 / 30)],
    "ucsd-ped2": [("Test002.mp4", 94 / 30)],
}


def under_nuisance(footage, name, nuisance, folder):
    """Trained on clean footage: the false events, and whether the running is found."""
    model, false_events, found = model_of(footage / name), 0, False
    for take, abnormal_s in NUISANCE_TAKES[name]:
        copy = degrade(footage / name / "test" / take, folder / "degraded.mp4", nuisance)
        frames = list(fuse({"view": describe(open_recording(copy).frames())}, 15))
        early = [event.start_s < abnormal_s - 1 for event in events(model, frames)]
        false_events, found = false_events + sum(early), found or not all(early)
    return false_events, found
