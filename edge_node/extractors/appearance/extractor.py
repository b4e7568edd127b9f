"""Frames to the appearance detector's tables. Only what has changed goes through the encoder."""

import hashlib
import threading
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from numpy.typing import NDArray

from common.features import appearance as layout
from common.features.descriptor import Numbers
from common.features.recipe import Recipe
from common.runtime.compiled import Plane
from edge_node.extractors.appearance import weights
from edge_node.extractors.appearance.background import BackgroundModel, Flags, Floats, largest_parts
from edge_node.extractors.appearance.weights import PATCH_PX
from edge_node.images.frames import MAX_GAP_S, Frame, Picture
from edge_node.images.resize import Resizer, visible_pixels
from edge_node.images.stillness import StillnessGate

if TYPE_CHECKING:
    from edge_node.extractors.appearance.encoder import PatchEncoder

COLUMNS = 32
MAX_ENCODED = 96
"""The most patches of a picture that are encoded."""
PERSON_FILE = Path(__file__).with_name("person.txt")

_CHANGED_SHARE = 0.1
"""A patch has changed if this share of its pixels has."""
_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
_JOINING = np.ones((15, 7), np.uint8)
"""Closes the gaps where a belt or a sleeve has the background's grey."""
_loading = threading.Lock()


def prepare() -> None:
    """Downloads the weights if they are missing, and waits for that."""
    weights.fetch_weights()


def preload() -> None:
    """Loads the encoder for processes that will be forked, so it starts no download."""
    _load_encoder(weights.find_weights())


def create(recipe: Recipe) -> "AppearanceExtractor":
    try:
        path = weights.find_weights()
    except weights.MissingWeightsError:
        weights.fetch_weights_in_background()
        raise
    with _loading:
        encoder = _load_encoder(path)
    return AppearanceExtractor(recipe, encoder, np.loadtxt(PERSON_FILE, np.float32))


@lru_cache(maxsize=1)
def _load_encoder(path: Path) -> "PatchEncoder":
    # ONNX Runtime may be absent, which `find_weights` has reported by now.
    from edge_node.extractors.appearance.encoder import PatchEncoder

    weights.verify_weights(path)
    return PatchEncoder(path)


class AppearanceExtractor:
    """The extractor of moving patches, figures and resting things, from grey pictures."""

    def __init__(self, recipe: Recipe, encoder: "PatchEncoder", regressions: Floats) -> None:
        """`regressions` has a column for a person and one for lying: weights, then the bias."""
        self._recipe = recipe
        self._encoder = encoder
        self._regressions = regressions
        self._projection = _projection(len(regressions) - 1)
        self._scaler: PatchScaler | None = None
        self._background: BackgroundModel | None = None
        self._person: Floats = np.zeros((0, 0), np.float32)
        self._lying = self._person
        self._moved: Flags = np.zeros((0, 0), bool)
        """The patches that were last encoded while their region moved."""
        self._looked_s = 0.0
        self._gate = StillnessGate()

    def reset(self) -> None:
        """The background outlasts a cut, so that a hiccup does not hide someone who is down."""

    def extract(self, frame: Frame, grey: Picture, flow: Plane) -> Mapping[str, Numbers] | None:
        if self._scaler is None or self._scaler.source_shape != frame.luma.shape:
            self._scaler, self._background = PatchScaler(frame.luma.shape, self._recipe), None
        picture = self._scaler.scale(frame.luma)
        shape = np.array([[len(picture) / picture.shape[1]]], np.float16)
        tables: dict[str, NDArray[Any]] = {layout.PICTURE: shape}
        is_empty = self._background is not None and not self._background.changed.any()
        if not self._gate.passes(frame.time_s, picture, always=not is_empty):
            return tables
        step_s, self._looked_s = np.clip(frame.time_s - self._looked_s, 0, MAX_GAP_S), frame.time_s
        if self._background is None:
            self._background = BackgroundModel(picture)
            self._person = np.zeros((len(picture) // PATCH_PX, COLUMNS), np.float32)
            self._lying = self._person.copy()
            self._moved = np.zeros(self._person.shape, bool)
        background = self._background
        background.add(picture, float(step_s))
        if background.changed.any():
            tables[layout.PATCHES] = self._describe_patches(picture, background)
            person, lying = (
                np.asarray(cv2.resize(plane, picture.shape[::-1]), np.float32)
                for plane in (self._person, self._person * self._lying)
            )
            for name, rows in (
                (layout.THINGS, background.settle(person)),
                (layout.FIGURES, _figures(background, person, lying)),
            ):
                if rows:
                    table = tables[name] = np.array(rows, float)
                    table[:, layout.BOX] /= np.tile(picture.shape[::-1], 2)
        return {name: table.astype(np.float16) for name, table in tables.items() if len(table)}

    def _describe_patches(self, picture: Picture, background: BackgroundModel) -> Floats:
        """Encodes each changed region in which something moves, and once more when it has stopped.

        A bag passes for a part of its owner until it is seen alone.
        """
        changed = _shares(background.changed)
        moving = _shares(background.changed & background.stirred)
        regions = (changed > _CHANGED_SHARE).view(np.uint8)
        self._person[cv2.dilate(regions, _CROSS) == 0] = 0
        labels = np.asarray(cv2.connectedComponents(regions)[1], np.int32)
        moves = (regions > 0) & np.isin(labels, labels[moving > _CHANGED_SHARE / 2])
        wanted = changed * regions * np.isin(labels, labels[moves | self._moved])
        self._moved = moves
        if not wanted.any():
            return np.empty((0, layout.FEATURE.stop), np.float32)
        # Near bodies fill their patches and can be halved. A far crowd touches many, and cannot.
        zoom = 2 if wanted.sum() > MAX_ENCODED else 1
        if zoom == 2:
            picture, wanted, moving = _halved(picture), _halved(wanted), _halved(moving)
        chosen = with_neighbours((wanted > 0) * (wanted / 2 + moving), MAX_ENCODED)
        features = self._encoder.encode(picture, chosen)
        logits = features @ self._regressions[:-1] + self._regressions[-1]
        person, lying = 1 / (1 + np.exp(-logits.T))
        for plane, values in ((self._person, person), (self._lying, lying)):
            spread = _spread(values, chosen, wanted > 0).repeat(zoom, axis=0).repeat(zoom, axis=1)
            np.copyto(plane, spread, where=spread >= 0)

        rows, columns = np.nonzero(chosen)
        boxes = np.column_stack([columns, rows, columns + 1, rows + 1])
        telling = (moving[chosen] > _CHANGED_SHARE) & ~background.is_only_relit(chosen)
        # Where there are too many to send, those least like a person tell most.
        sent = np.argsort(person, kind="stable")
        sent = sent[telling[sent]][: layout.MAX_PATCHES]
        short = features[sent] @ self._projection
        short /= np.linalg.norm(short, axis=1, keepdims=True)
        return np.column_stack([boxes[sent] / np.tile(chosen.shape[::-1], 2), person[sent], short])


class PatchScaler:
    """A scaler of frames to 32 patches across and an even number down, with masks painted grey."""

    def __init__(self, source_shape: tuple[int, ...], recipe: Recipe) -> None:
        self.source_shape = source_shape
        width = PATCH_PX * COLUMNS
        self._resizer = Resizer(source_shape, width, recipe.keeps_shape, step_px=2 * PATCH_PX)
        self._hidden = visible_pixels(recipe.masks, self._resizer.shape) == 0

    def scale(self, luma: Picture) -> Picture:
        picture = self._resizer.shrink(luma)
        picture[self._hidden] = 128
        return picture


def _halved(plane: NDArray[Any]) -> NDArray[Any]:
    return cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _shares(pixels: Flags) -> Floats:
    """The share of each patch's pixels that is set."""
    size = COLUMNS, len(pixels) // PATCH_PX
    levels = cv2.resize(pixels.view(np.uint8) * np.uint8(255), size, interpolation=cv2.INTER_AREA)
    return levels.astype(np.float32) / np.float32(255)


def with_neighbours(wanted: NDArray[Any], most: int) -> Flags:
    """The most changed patches, then their neighbours, up to the limit."""
    beside = cv2.blur(wanted, (3, 3)) * (cv2.dilate(wanted, _CROSS) > 0)
    priority = wanted + (wanted > 0) + beside
    chosen = np.zeros(wanted.shape, bool)
    chosen.flat[np.argsort(-priority, axis=None, kind="stable")[:most]] = True
    return np.asarray(chosen & (priority > 1e-6))


def _spread(values: Floats, chosen: Flags, wanted: Flags) -> Floats:
    """The chosen patches' values, their mean for wanted ones beside them, and elsewhere -1."""
    known = np.zeros(chosen.shape, np.float32)
    known[chosen] = values
    total, count = (cv2.blur(plane, (3, 3)) for plane in (known, chosen.astype(np.float32)))
    beside = np.where(wanted & (count > 0.1), total / np.maximum(count, 0.1), -1)
    return np.where(chosen, known, beside)


def _figures(background: BackgroundModel, person: Floats, lying: Floats) -> list[tuple[float, ...]]:
    """Rows of `FIGURES`, in pixels. `lying` is the probability of a person who lies."""
    pixels = (background.changed & (person > 0.5)).view(np.uint8)
    for part in largest_parts(background.changed, 2 * layout.MAX_FIGURES):
        if max(part.pixels.shape) <= layout.FAR_LENGTH * pixels.shape[1]:
            pixels[part.window] |= part.pixels
    if not pixels.any():
        return []
    joined = cv2.morphologyEx(pixels, cv2.MORPH_CLOSE, _JOINING)
    rows: list[tuple[float, ...]] = []
    for part in largest_parts(joined.view(bool), layout.MAX_FIGURES):
        likeness, moving, lies = map(part.mean_of, (person, background.stirred, lying))
        rows.append((*part.corners, likeness, part.fill, moving, lies / max(likeness, 1e-3)))
    return rows


def _projection(size: int) -> Floats:
    """A random projection. Its signs come from a hash, since numpy's generators may change."""
    digest = hashlib.shake_128(b"appearance").digest(size * layout.FEATURE_SIZE // 8)
    bits = np.unpackbits(np.frombuffer(digest, np.uint8)).reshape(size, -1)
    return 2 * bits.astype(np.float32) - 1
