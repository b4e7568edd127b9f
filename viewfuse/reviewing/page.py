"""Writing a review's folder: the page, `moments.json`, and a picture and a clip for each moment."""

import json
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import av
import jinja2

from common.errors import InputError
from common.runtime.files import replace_text, replacing
from common.text import clock, counted, duration, listed
from fusion_server.domain.events import THRESHOLD
from viewfuse.offline.describing import usable_cores
from viewfuse.offline.outputs import is_writable
from viewfuse.offline.progress import Progress
from viewfuse.offline.takes import Take
from viewfuse.reviewing.clips import cut_clip
from viewfuse.reviewing.moments import Moment
from viewfuse.reviewing.result import Review

PAGE, MOMENTS = "index.html", "moments.json"
_GENERATOR = b'<meta name="generator" content="viewfuse review">'
_UNFINISHED = (
    f"<!doctype html>{_GENERATOR.decode()}<title>Unfinished review</title>"
    "<p>This review is not finished. If it was stopped, run the same command again.</p>\n"
)
_MEDIA = re.compile(r"moment-\d+\.(jpg|mp4)")
_MOST_THREADS = 8


@dataclass(frozen=True, slots=True)
class _MediaFiles:
    picture: str
    clip: str
    clip_start_s: float
    size: tuple[int, int]


def check_folder(folder: Path, takes: Sequence[Take]) -> None:
    """Refuse, before any work, a folder that cannot be written or in which a file would be lost."""
    real = folder.resolve()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--out {folder} is a file. Put the name of a folder right after --out.")
    nearest = next(path for path in (real, *real.parents) if path.exists())
    if not is_writable(nearest):
        raise InputError(
            f"--out {folder} cannot be written: {nearest} is not a folder that you may write in. "
            "Choose another place."
        )
    for take, path in ((t, p.resolve()) for t in takes for p in t.paths):
        # In a folder of views, a new folder or video would be one more view.
        among = path.parent if len(take.views) > 1 and path.parent.name == take.name else path
        if real.is_relative_to(among) or (path.parent == real and _MEDIA.fullmatch(path.name)):
            raise InputError(
                f"--out {folder} lies among the recordings, where its clips would be taken for "
                "footage. Choose a folder outside them."
            )
    page = folder / PAGE
    is_ours = page.is_file() and _GENERATOR in page.read_bytes()[:1000]
    if not is_ours and (other := next(iter(_replaced_files(folder)), None)):
        raise InputError(
            f"{other} is not from a review, and would be overwritten. Give --out a new folder."
        )


def _replaced_files(folder: Path) -> list[Path]:
    """What the folder holds under the names that a review writes."""
    paths = sorted(folder.iterdir()) if folder.is_dir() else []
    return [path for path in paths if path.name in (PAGE, MOMENTS) or _MEDIA.fullmatch(path.name)]


def write_folder(review: Review, folder: Path, progress: Progress) -> Path:
    """Replace an earlier review in the folder, and return the page's path."""
    folder.mkdir(parents=True, exist_ok=True)
    # The list goes first and comes last, so that no page or list ever names another run's clips.
    # Meanwhile a page marks the folder as a review's, so that a run that was cut off can resume.
    (folder / MOMENTS).unlink(missing_ok=True)
    replace_text(folder / PAGE, _UNFINISHED)
    for path in _replaced_files(folder):
        if path.name != PAGE:
            path.unlink()
    takes = {take.name: take.source for take in review.takes}

    def write(rank: int, moment: Moment) -> _MediaFiles | None:
        view = moment.causes[0].view
        # A lone view may go by another name in a site or a model.
        masks = review.privacy_masks
        own = masks[view] if view in masks else next(iter(masks.values()))
        try:
            clip = cut_clip(takes[moment.take].views[view], moment, own)
        except (InputError, av.FFmpegError) as error:
            progress.note(f"moment {rank} has no clip: {str(error).splitlines()[0]}")
            clip = None
        advance(1)
        if clip is None:
            return None
        names = f"moment-{rank:02}.jpg", f"moment-{rank:02}.mp4"
        for name, data in zip(names, (clip.picture, clip.video), strict=True):
            with replacing(folder / name) as file:
                file.write(data)
        return _MediaFiles(*names, clip.start_s, clip.size)

    count = len(review.moments)
    with (
        progress.stage(f"Cutting {counted(count, 'clip')}", count) as advance,
        ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS)) as pool,
    ):
        files = list(pool.map(write, range(1, count + 1), review.moments))

    replace_text(folder / PAGE, _html(review, files, list(progress.notes)))
    listing = [
        moment.fields()
        | (
            {"picture": f.picture, "clip": f.clip, "clip_start_s": round(f.clip_start_s, 3)}
            if f
            else {}
        )
        for moment, f in zip(review.moments, files, strict=True)
    ]
    replace_text(folder / MOMENTS, json.dumps(listing, indent=2) + "\n")
    return folder / PAGE


def _html(review: Review, files: Sequence[_MediaFiles | None], notes: Sequence[str]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"clock": clock, "duration": duration, "listed": listed}
    return templates.get_template("page.html").render(
        review=review,
        cards=list(zip(review.moments, files, strict=True)),
        start=review.takes[0].source.clock_at(0) if len(review.takes) == 1 else None,
        notes=notes,
        threshold=THRESHOLD,
    )
