"""Fits `person.txt`: two regressions that tell a person's patches, and those of one who lies.

Nobody labels anything. In footage where only people move, what differs from the median picture is
a person. The median pictures, swaying trees, traffic, pasted scraps and painted shadows are not.
A person who lies is an upright one in a picture that was turned, so no fall is ever shown.

    python -m benchmarks.person_regression [--write]
"""

import functools
import sys
from dataclasses import replace

import cv2
import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.report import print_table
from common.features.appearance import LOOKS_HZ
from common.features.descriptor import slot_of
from common.features.recipe import Recipe
from edge_node.extractors.appearance.encoder import PATCH_PX, PatchEncoder
from edge_node.extractors.appearance.extractor import (
    MAX_ENCODED,
    PERSON_FILE,
    PatchScaler,
    with_neighbours,
)
from edge_node.extractors.appearance.weights import fetch_weights
from edge_node.sources.recordings import open_recording
from tests.support.needs import footage_folder
from viewfuse.demo.crowd import mill
from viewfuse.demo.render import Renderer
from viewfuse.demo.world import CAMERAS, Bag, Moment

# The videos of each data set, in groups that share a viewpoint.
ONLY_PEOPLE_MOVE = {
    "epfl-campus": [f"*/*/cam{n}.mp4" for n in range(3)],
    "epfl-terrace": [f"*/*/cam{n}.mp4" for n in range(2)],
    "gmdcsa-bedroom": ["test/s2_fall*", "test/s3_fall*"],
    "intel-kiosk": ["*/*.mp4"],
    "pets-12-34": ["*/*.mp4"],
    "pets2006-bag": ["train/*"],
    "ucsd-ped2": ["train/*"],
    "umn-1": ["*/*.mp4"],
    "umn-2": ["*/*.mp4"],
    "up-fall": [f"*/[fpw]*t[12]/cam{n}.mp4" for n in (1, 2)],
    "wallflower-bootstrap": ["train/*"],
}
NOBODY_MOVES = {"aboda-4": ["train/*"], "cdnet-traffic": ["*/*.mp4"], "cdnet-tree": ["*/*.mp4"]}
# Someone stands or lies in the same place for most of these, and so would be in the median.
PERCENTILES = {"intel-kiosk": 85}
WITH_FALLS = ("gmdcsa-bedroom", "up-fall")
PICTURES, MOST_PATCHES = 130, 140
SQUARE = np.ones((3, 3), np.uint8)


@functools.cache
def pictures_of(path):
    """The times and pictures that the extractor would take from a video."""
    taken, scaler = {}, None
    for frame in open_recording(path).frames(
        wants=lambda time_s: slot_of(time_s, LOOKS_HZ) not in taken
    ):
        scaler = scaler or PatchScaler(frame.luma.shape, Recipe())
        slot = slot_of(frame.time_s, LOOKS_HZ)
        taken.setdefault(slot, (frame.time_s, scaler.scale(frame.luma).copy()))
    return tuple(map(np.array, zip(*taken.values(), strict=True)))


def differs(picture, other):
    picture, other = (cv2.blur(each, (3, 3)) + np.float32(1) for each in (picture, other))
    other *= np.median(picture[::8, ::8] / other[::8, ::8])
    return cv2.morphologyEx((abs(picture - other) > 25).view(np.uint8), cv2.MORPH_OPEN, SQUARE)


def filmed(name, patterns, random):
    """Pictures, each with the pixels that are people, that are in doubt, and that else changed."""
    for pattern in patterns:
        videos = [pictures_of(path)[1] for path in sorted((footage_folder() / name).glob(pattern))]
        pooled = np.concatenate(videos)
        pooled = pooled[:: max(1, len(pooled) // 40)]
        median = np.percentile(pooled, PERCENTILES.get(name, 50), axis=0).astype(np.uint8)
        nothing = np.zeros_like(median)
        for turn in range(PICTURES // len(patterns)):
            video = videos[random.integers(len(videos))]
            picture = video[random.integers(len(video))]
            changed = differs(picture, median)
            if turn % 4 == 0:
                # Furniture and walls. One viewpoint of UP-Fall has a seated onlooker on its right.
                shown, doubt = nothing.copy(), nothing.copy()
                doubt[:, 370:] = name == "up-fall"
                for top, left in random.integers(np.subtract(median.shape, 30), size=(3, 2)):
                    shown[top : top + random.integers(30, 120), left : left + 80] = 1
                yield median, nothing, doubt, shown
            elif name in NOBODY_MOVES:
                yield picture, nothing, nothing, changed
            else:
                # What stands in a video from its start to its end is furniture that was moved.
                people = changed & (differs(picture, video[0]) | differs(picture, video[-1]))
                people = cv2.morphologyEx(people, cv2.MORPH_CLOSE, SQUARE, iterations=2)
                yield picture, people, changed, nothing


def generated(random, leans=(0, 0, 1.57)):
    """The same from the demo's square, with people who lie, and with bags."""
    scaler = PatchScaler((360, 640), Recipe())
    renderers = [Renderer(camera) for camera in CAMERAS]
    for turn, moment in enumerate(mill(PICTURES, seed=99, fps=1, people=5)):
        people = tuple(
            replace(each, id=int(random.integers(1000, 9000)), lean=random.choice(leans))
            for each in moment.people
        )
        bags = tuple(Bag(1000 + 3 * turn + n, *random.uniform(-4, 4, 3)) for n in range(3))
        empty, with_bags, whole = (
            scaler.scale(cv2.cvtColor(renderers[turn % 3].draw(each), cv2.COLOR_BGR2GRAY)).copy()
            for each in (Moment(0, ()), Moment(0, (), bags), Moment(0, people, bags))
        )
        bodies = differs(whole, with_bags)
        yield whole, bodies, bodies, differs(with_bags, empty)


def with_scraps(picture, avoided, random):
    """A picture with up to two scraps of itself, shadows or lights added, and where they are."""
    marked = np.zeros_like(picture)
    for kind in random.integers(3, size=2):
        scrap, centre = np.zeros_like(picture), random.integers(picture.shape[::-1])
        corners = centre + random.uniform(8, 40, 2) * random.uniform(-1, 1, (10, 2))
        cv2.fillConvexPoly(scrap, cv2.convexHull(corners.astype(np.int32)), 1)
        elsewhere, in_way = np.roll([picture, avoided], random.integers(300, size=2), (1, 2))
        if (scrap & cv2.dilate(avoided | in_way, SQUARE, iterations=5)).any():
            continue
        dim, lit = elsewhere / 4 + random.uniform(0, 120), picture * random.uniform(0.4, 1.5)
        cover = cv2.GaussianBlur(scrap.astype(np.float32), (0, 0), 2 if kind == 2 else 0.8)
        mixed = picture * (1 - cover) + (elsewhere, dim, lit)[kind] * cover
        picture, marked = mixed.clip(0, 255).astype(np.uint8), marked | scrap
    return picture, marked


def labelled_patches(examples, encoder, random):
    """Features and labels. Pictures are turned, halved and dimmed at random."""
    features, labels = [], []
    for picture, people, doubt, other in examples:
        picture, scraps = with_scraps(picture, doubt | people, random)
        planes = np.array([picture, people, doubt | people, other | scraps | people], np.float32)
        if random.random() < 0.3:
            planes = np.rot90(planes, random.choice([1, 3]), (1, 2))
        picture = np.ascontiguousarray(planes[0])
        if random.random() < (0.5 if planes[3].mean() > 0.03 else 0.15):
            picture = cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        if random.random() < 0.25:
            picture = picture * random.uniform(0.3, 1) + random.normal(0, 3, picture.shape)
        grid = picture.shape[1] // PATCH_PX, picture.shape[0] // PATCH_PX
        people, doubt, shown = (
            cv2.resize(np.ascontiguousarray(plane), grid, interpolation=cv2.INTER_AREA)
            for plane in planes[1:]
        )
        chosen = cv2.dilate((shown > 0.1).view(np.uint8), cv2.getStructuringElement(1, (3, 3))) > 0
        if not chosen.any():
            continue
        places = np.argwhere(chosen)
        distances = abs(places - places[random.integers(len(places))]).sum(axis=1)
        chosen[tuple(places[np.argsort(distances)[MOST_PATCHES:]].T)] = False
        sure = ((people > 0.35) | (doubt < 0.02))[chosen]
        features.append(encoder.encode(picture.clip(0, 255).astype(np.uint8), chosen)[sure])
        labels.append((people > 0.35)[chosen][sure])
    features, labels = np.concatenate(features), np.concatenate(labels)
    kept = np.concatenate(
        [random.permutation(np.flatnonzero(labels == k))[:n] for k, n in ((0, 3300), (1, 1200))]
    )
    return features[kept], labels[kept]


def turned_patches(examples, encoder, random):
    """Features of people, and whether their picture was turned by over 60 degrees."""
    features, labels = [], []
    for picture, people, *_ in examples:
        if np.count_nonzero(people) < 100:
            continue
        is_turned = random.random() < 0.5
        degrees = random.uniform(60, 300) if is_turned else random.uniform(-25, 25)
        centre = random.choice(np.argwhere(people))[::-1].astype(float)
        turn = cv2.getRotationMatrix2D(centre, degrees, random.uniform(0.6, 1.6))
        turn[:, 2] += random.uniform((100, 60), (350, 270)) - centre
        picture = cv2.warpAffine(picture, turn, (448, 336), borderMode=cv2.BORDER_REFLECT)
        people = cv2.warpAffine(people.astype(np.float32), turn, (448, 336))
        shares = cv2.resize(people, (32, 24), interpolation=cv2.INTER_AREA)
        chosen = with_neighbours(shares * (shares > 0.1), MAX_ENCODED)
        if (sure := shares[chosen] > 0.35).any():
            features.append(encoder.encode(picture, chosen)[sure])
            labels.append(np.full(sure.sum(), is_turned))
    return np.concatenate(features), np.concatenate(labels)


def fit_lying(sets):
    features, labels = map(np.concatenate, zip(*sets, strict=True))
    model = LogisticRegression(class_weight="balanced").fit(features, labels)
    return np.append(model.coef_[0], model.intercept_).astype(np.float32)


def fit(sets):
    """The weights, then the bias. A second fit leaves out the labels that the first disbelieves."""
    features, labels = map(np.concatenate, zip(*sets, strict=True))
    mean, scale = features.mean(axis=0), np.sqrt(features.shape[1]).astype(np.float32)
    features = (features - mean) * scale
    model = LogisticRegression(C=0.002, tol=1e-3, class_weight={False: 1, True: 2})
    logits = model.fit(features, labels).decision_function(features)
    believed = np.where(labels, logits > -0.5, logits < 1.5)
    weights = model.fit(features[believed], labels[believed]).coef_[0] * scale
    return np.append(weights, model.intercept_ - mean @ weights).astype(np.float32)


def print_left_out(sets, fitting, mistake):
    rows = []
    for name, (features, labels) in sets.items():
        numbers = fitting(each for other, each in sets.items() if other != name)
        logits = features @ numbers[:-1] + numbers[-1]
        auc = f"{roc_auc_score(labels, logits):.3f}" if labels.any() else "–"
        rows.append([name, auc, f"{(logits[~labels] > 0).mean():.1%}"])
    print_table(["data set left out", "patch AUC", mistake], rows)


def main():
    random, encoder = np.random.default_rng(0), PatchEncoder(fetch_weights())
    examples = {n: filmed(n, p, random) for n, p in (ONLY_PEOPLE_MOVE | NOBODY_MOVES).items()}
    examples["generated"] = generated(random)
    people = {name: labelled_patches(each, encoder, random) for name, each in examples.items()}
    examples = {n: filmed(n, p, random) for n, p in ONLY_PEOPLE_MOVE.items() if n not in WITH_FALLS}
    examples["generated"] = generated(random, leans=[0])
    turned = {name: turned_patches(each, encoder, random) for name, each in examples.items()}
    if "--write" in sys.argv:
        header = "Written by `python -m benchmarks.person_regression --write`."
        columns = np.column_stack([fit(people.values()), fit_lying(turned.values())])
        np.savetxt(PERSON_FILE, columns, "%.4f", header=header)
    print_left_out(people, fit, "other patches taken for a person")
    print_left_out(turned, fit_lying, "upright patches taken for lying")


if __name__ == "__main__":
    main()
