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

if TYPE_CHECKING:
    from edge_node.extractors.appearance.encoder import PatchEncoder

COLUMNS = 32
MAX_ENCODED = 128
"""The most patches of a picture that are encoded. Its background may add half as many."""
PERSON_FILE = Path(__file__).with_name("person.txt")

_CHANGED_SHARE = 0.1
"""A patch has changed if this share of its pixels has."""
_BEYOND_DOUBT, _FEWEST_COMPARED = 0.9, 6
_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
_JOINING = np.ones((15, 7), np.uint8)
"""Closes the gaps where a belt or a sleeve has the background's grey."""
_loading = threading.Lock()


def prepare() -> None:
    """Downloads the weights if they are missing, and waits for that."""
    weights.fetch_weights()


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

    def __init__(self, recipe: Recipe, encoder: "PatchEncoder", person: Floats) -> None:
        """`person` is a logistic regression on the encoder's features: weights, then the bias."""
        self._recipe = recipe
        self._encoder = encoder
        self._regression = person
        self._projection = _projection(len(person) - 1)
        self._scaler: PatchScaler | None = None
        self._background: BackgroundModel | None = None
        self._person: Floats = np.zeros((0, 0), np.float32)
        self._compared: Flags = np.zeros((0, 0), bool)
        """The patches whose background has been through the encoder since they changed."""
        self._looked_s = 0.0

    def reset(self) -> None:
        """The background outlasts a cut, so that a hiccup does not hide someone who is down."""

    def extract(self, frame: Frame, grey: Picture, flow: Plane) -> Mapping[str, Numbers] | None:
        if self._scaler is None or self._scaler.source_shape != frame.luma.shape:
            self._scaler, self._background = PatchScaler(frame.luma.shape, self._recipe), None
        picture = self._scaler.scale(frame.luma)
        step_s, self._looked_s = np.clip(frame.time_s - self._looked_s, 0, MAX_GAP_S), frame.time_s
        if self._background is None:
            self._background = BackgroundModel(picture)
            self._person = np.zeros((len(picture) // PATCH_PX, COLUMNS), np.float32)
            self._compared = np.zeros(self._person.shape, bool)
        background = self._background
        background.add(picture, float(step_s))
        tables = {layout.PICTURE: np.array([[len(picture) / picture.shape[1]]])}
        if background.changed.any():
            tables[layout.PATCHES] = self._describe_patches(picture, background)
            self._absorb_vacated(background)
            person = np.asarray(cv2.resize(self._person, picture.shape[::-1]), np.float32)
            for name, rows in (
                (layout.THINGS, background.settle(person)),
                (layout.FIGURES, _figures(background, person)),
            ):
                table = tables[name] = np.reshape(rows, (-1, layout.MOVING + 1)).astype(float)
                table[:, layout.BOX] /= np.tile(picture.shape[::-1], 2)
        return {name: table.astype(np.float16) for name, table in tables.items() if len(table)}

    def _likeness(self, features: Floats) -> Floats:
        logits = features @ self._regression[:-1] + self._regression[-1]
        return np.asarray(1 / (1 + np.exp(-logits)), np.float32)

    def _absorb_vacated(self, background: BackgroundModel) -> None:
        """Whoever was in the first picture is in the background, and leaves a gap on moving off.

        A bed or a curtain in that gap may pass for a person, but less so than the person did.
        """
        changed = _shares(background.changed)
        self._compared &= changed > 0
        doubtful = (self._person > 0.5) & (self._person < _BEYOND_DOUBT) & ~self._compared
        doubtful &= (changed > _CHANGED_SHARE) & (_shares(background.stirred) < _CHANGED_SHARE)
        if np.count_nonzero(doubtful) < _FEWEST_COMPARED:
            return
        chosen = _with_neighbours(changed * doubtful, MAX_ENCODED // 2)
        before = np.zeros_like(self._person)
        before[chosen] = self._likeness(self._encoder.encode(background.picture(), chosen))
        self._compared |= doubtful & chosen
        vacated = doubtful & (before > self._person)
        background.absorb(vacated.repeat(PATCH_PX, axis=0).repeat(PATCH_PX, axis=1))

    def _describe_patches(self, picture: Picture, background: BackgroundModel) -> Floats:
        """Encodes each changed region in which something moves. The others keep their `_person`."""
        changed = _shares(background.changed)
        moving = _shares(background.changed & background.stirred)
        regions = (changed > _CHANGED_SHARE).view(np.uint8)
        self._person[cv2.dilate(regions, _CROSS) == 0] = 0
        labels = np.asarray(cv2.connectedComponents(regions)[1], np.int32)
        wanted = changed * regions * np.isin(labels, labels[moving > _CHANGED_SHARE / 2])
        if not wanted.any():
            return np.empty((0, layout.FEATURE.stop), np.float32)
        zoom = 2 if np.count_nonzero(wanted) > MAX_ENCODED else 1
        if zoom == 2:
            picture, wanted, moving = _halved(picture), _halved(wanted), _halved(moving)
        chosen = _with_neighbours(wanted, MAX_ENCODED)
        features = self._encoder.encode(picture, chosen)
        person = self._likeness(features)
        rows, columns = np.nonzero(chosen)
        blocks = self._person.reshape(-1, zoom, COLUMNS // zoom, zoom)
        blocks[rows, :, columns] = person[:, None, None]

        boxes = np.column_stack([columns, rows, columns + 1, rows + 1])
        windows = (np.s_[y0:y1, x0:x1] for x0, y0, x1, y1 in boxes * zoom * PATCH_PX)
        telling = (moving[chosen] > _CHANGED_SHARE) & ~background.is_only_relit(windows)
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


def _with_neighbours(wanted: Floats, most: int) -> Flags:
    """The most changed patches, then their neighbours, up to the limit."""
    beside = cv2.blur(wanted, (3, 3)) * (cv2.dilate(wanted, _CROSS) > 0)
    priority = wanted + (wanted > 0) + beside
    chosen = np.zeros(wanted.shape, bool)
    chosen.flat[np.argsort(-priority, axis=None, kind="stable")[:most]] = True
    return np.asarray(chosen & (priority > 1e-6))


def _figures(background: BackgroundModel, person: Floats) -> list[tuple[float, ...]]:
    pixels = (background.changed & (person > 0.5)).view(np.uint8)
    for part in largest_parts(background.changed, 2 * layout.MAX_FIGURES):
        if max(part.pixels.shape) <= layout.FAR_LENGTH * pixels.shape[1]:
            pixels[part.window] |= part.pixels
    if not pixels.any():
        return []
    joined = cv2.morphologyEx(pixels, cv2.MORPH_CLOSE, _JOINING)
    return [
        (*part.corners, part.mean_of(person), part.fill, part.mean_of(background.stirred))
        for part in largest_parts(joined.view(bool), layout.MAX_FIGURES)
    ]


def _projection(size: int) -> Floats:
    """A random projection. Its signs come from a hash, since numpy's generators may change."""
    digest = hashlib.shake_128(b"appearance").digest(size * layout.FEATURE_SIZE // 8)
    bits = np.unpackbits(np.frombuffer(digest, np.uint8)).reshape(size, -1)
    return 2 * bits.astype(np.float32) - 1
