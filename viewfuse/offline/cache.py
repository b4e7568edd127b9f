"""Descriptors kept between runs, so that trying another setting does not decode again.

They live in the user's cache folder, since data sets are often read-only. An entry's key covers
all that shapes it: the footage's files, the cut and rate, the recipe, and the code itself.
"""

import ast
import contextlib
import functools
import hashlib
import json
import os
import tempfile
import time
from dataclasses import astuple, dataclass
from importlib.metadata import version
from pathlib import Path

from common.errors import InputError
from common.features.descriptor_file import SUFFIX, DescriptorFile
from common.features.recipe import Recipe
from common.registry import EXTRACTORS
from common.runtime.files import PARTIAL_SUFFIX, replace_text
from edge_node.sources.folder import frame_files
from edge_node.sources.recordings import Recording
from viewfuse.offline.pieces import RecordingPiece
from viewfuse.offline.segments import JoinedRecording
from viewfuse.offline.tracks.view import TrackFile
from viewfuse.offline.unscored import UnscoredStretch

MAX_BYTES = 2 << 30
_ABANDONED_S = 3600.0
_PACKAGES = ("common", "edge_node", "viewfuse")
_DESCRIBING = (
    "common.features.descriptor_file",
    "edge_node.pipeline.frame_pipeline",
    "edge_node.sources.recordings",
    "viewfuse.offline.pieces",
    "viewfuse.offline.segments",
    "viewfuse.offline.tracks.view",
    "viewfuse.offline.unscored",
)
_LIBRARIES = ("av", "numba", "numpy", "onnxruntime", "opencv-python-headless", "pillow")


def cache_folder() -> Path:
    if chosen := os.environ.get("VIEWFUSE_CACHE"):
        return Path(chosen) / "descriptors"
    home = os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()
    return Path(home) / "viewfuse" / "descriptors"


@dataclass(frozen=True, slots=True)
class DescribedView:
    """One view's descriptor file, with its damaged frames and unscored stretches."""

    file: DescriptorFile
    damaged: int
    unscored: tuple[UnscoredStretch, ...]


class DescriptorCache:
    """A cache of descriptor files. Each has a JSON record with its checksum, written last."""

    def __init__(self, folder: Path, max_bytes: int = MAX_BYTES) -> None:
        """Raises OSError if the folder cannot be written."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        self.folder = folder
        self._max_bytes = max_bytes
        self._asked: set[Path] = set()
        # Here, before any worker asks: Python 3.11's parser can fail when threads share it.
        self._code = _code_digest()

    def path(self, view: Recording | RecordingPiece | TrackFile, recipe: Recipe) -> Path:
        source = view.path.resolve()
        parts = [s.path for s in view.segments] if isinstance(view, JoinedRecording) else [source]
        if isinstance(view, RecordingPiece):
            cut: tuple[object, ...] = (view.span, view.skipped_s)
            if isinstance(view.whole, JoinedRecording):
                placed = view.whole.parts_between(view.span.from_s, view.span.end_s)
                cut, parts = (*cut, *placed.values()), list(placed)
        else:
            cut = (view.first, view.frame_count, view.duration_s)
        shape = (str(source), cut, view.fps, recipe.model_dump_json())
        key = hashlib.sha256(self._code + ascii(shape).encode())
        for part in parts:
            for path in [part / n for n in frame_files(part)] if part.is_dir() else [part]:
                with contextlib.suppress(OSError):
                    file = path.stat()
                    key.update(
                        ascii((path, file.st_size, file.st_mtime_ns, file.st_ctime_ns)).encode()
                    )
        entry = self.folder / f"{key.hexdigest()[:32]}{SUFFIX}"
        self._asked.add(entry)
        return entry

    def find(self, path: Path) -> DescribedView | None:
        """An entry, if it is whole."""
        try:
            record = json.loads(path.with_suffix(".json").read_bytes())
            if record["sha256"] != _digest(path):
                return None
            path.touch()
            unscored = tuple(UnscoredStretch(*fields) for fields in record["unscored"])
            return DescribedView(DescriptorFile(path), int(record["damaged"]), unscored)
        except (OSError, ValueError, KeyError, TypeError, InputError):
            return None

    def keep(
        self, written: Path, path: Path, damaged: int, unscored: tuple[UnscoredStretch, ...]
    ) -> None:
        stretches = [astuple(each) for each in unscored]
        record = json.dumps({"sha256": _digest(written), "damaged": damaged, "unscored": stretches})
        written.replace(path)
        replace_text(path.with_suffix(".json"), record)

    def prune(self) -> None:
        """Drop what was used longest ago until the rest fits, and what killed runs left.

        This run's entries stay whatever their size, so that a long run that was stopped resumes.
        """
        entries = []
        for path in self.folder.iterdir():
            # Another run may be pruning too.
            with contextlib.suppress(FileNotFoundError):
                file = path.stat()
                if path.suffix == SUFFIX:
                    entries.append((file.st_mtime, file.st_size, path))
                elif path.suffix == PARTIAL_SUFFIX and file.st_mtime < time.time() - _ABANDONED_S:
                    path.unlink()
        kept = 0
        for _, size, path in sorted(entries, reverse=True):
            kept += size
            if kept > self._max_bytes and path not in self._asked:
                path.with_suffix(".json").unlink(missing_ok=True)
                path.unlink(missing_ok=True)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.cache
def _code_digest() -> bytes:
    digest = hashlib.sha256()
    for library in _LIBRARIES:
        # OpenCV is also published under other names.
        with contextlib.suppress(ModuleNotFoundError):
            digest.update(version(library).encode())
    for file in describing_code():
        digest.update(file.read_bytes())
    return digest.digest()


def describing_code() -> list[Path]:
    """Our files that compute descriptors: `_DESCRIBING`, the extractors and their imports."""
    root = Path(__file__).parents[2]
    files, waiting = {root / "viewfuse" / "offline" / "describing.py"}, list(_DESCRIBING)
    for name in EXTRACTORS:
        waiting += [f"common.features.{name}", f"edge_node.extractors.{name}.extractor"]
    while waiting:
        parts = waiting.pop().split(".")
        path = root.joinpath(*parts)
        file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
        if parts[0] not in _PACKAGES or file in files or not file.is_file():
            continue
        files.update([file, *file.parent.glob("*.txt")])
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module:
                waiting += [node.module, *(f"{node.module}.{name.name}" for name in node.names)]
            elif isinstance(node, ast.Import):
                waiting += [name.name for name in node.names]
    return sorted(files)
