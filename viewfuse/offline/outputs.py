"""The files that commands write: whole or absent, and never in the place of an input."""

import io
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from common.errors import InputError
from common.runtime.files import replacing
from edge_node.sources.folder import PICTURE_SUFFIXES
from edge_node.sources.video import VIDEO_SUFFIXES
from viewfuse.offline.tracks.files import holds_tracks

_STANDARD_OUTPUT = ("-", "/dev/stdout")


def is_standard_output(path: Path | None) -> bool:
    return str(path) in _STANDARD_OUTPUT


def check_outputs(outputs: Mapping[str, Path | None], inputs: Iterable[Path]) -> None:
    """Refuse, before any work, an option's file that would destroy something or cannot be made."""
    read = {path.resolve() for path in inputs}
    taken: dict[Path, str] = {}
    for option, path in outputs.items():
        if path is None:
            continue
        real = Path("-") if is_standard_output(path) else path.resolve()
        if (other := taken.setdefault(real, option)) != option:
            raise InputError(f"{other} and {option} both name {path}. Give each its own file.")
        if is_standard_output(path) or _is_stream(path):
            continue
        if path.is_dir():
            raise InputError(f"{option} names the folder {path}. Give the name of a file.")
        if real in read or (path.exists() and _is_irreplaceable(real, option)):
            raise InputError(
                f"{option} would overwrite {path}, which is an input.\n"
                f"Put the name of the file to write right after {option}."
            )
        folder = next(parent for parent in real.parents if parent.exists())
        if not is_writable(folder):
            raise InputError(
                f"{option} {path} cannot be written: {folder} is not a folder that you may "
                "write in. Choose another place."
            )


def is_writable(folder: Path) -> bool:
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


@contextmanager
def text_output(path: Path) -> Iterator[TextIO]:
    if is_standard_output(path):
        yield sys.stdout
    elif _is_stream(path):
        with path.open("w", encoding="utf-8", newline="") as stream:
            yield stream
    else:
        with replacing(path.resolve()) as file:
            text = io.TextIOWrapper(file, encoding="utf-8", newline="")
            yield text
            text.detach()


def spreadsheet_text(text: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _is_stream(path: Path) -> bool:
    return path.is_fifo() or path.is_char_device()


def _is_irreplaceable(path: Path, option: str) -> bool:
    """When the name after an option is forgotten, the first take of `train/*` stands in for it."""
    suffix = path.suffix.lower()
    return (
        suffix in {*VIDEO_SUFFIXES, *PICTURE_SUFFIXES}
        or path.name.lower() in ("labels.csv", "viewfuse.yml")
        or (suffix == ".model" and option != "--out")
        or holds_tracks(path)
    )
