"""A small generated data set, and running the command without starting a process."""

import functools
import sys
from types import SimpleNamespace

import pytest

import viewfuse
from viewfuse.cli.main import main
from viewfuse.demo.crowd import mill
from viewfuse.demo.render import write_pets_sequence

SIZE = (256, 144)
BOLT_FRAMES = (28, 58)


def plaza(tmp_path_factory):
    """Two views at 7 fps: `train/monday`, `test/calm`, `test/bolt`, and `plaza.model`."""
    return _plaza(tmp_path_factory.getbasetemp() / "plaza")


@functools.cache
def _plaza(folder):
    for name, moments in {
        "train/monday": mill(20, seed=1),
        "test/calm": mill(4, seed=1),
        "test/bolt": mill(9, seed=2, bolts=[4]),
    }.items():
        write_pets_sequence(folder / name, moments, views=2, size=SIZE)
    first, last = BOLT_FRAMES
    (folder / "labels.csv").write_text(f"take,first_frame,last_frame\nbolt,{first},{last}\n")
    viewfuse.save(viewfuse.train(folder / "train/monday", detector="crowd"), folder / "plaza.model")
    return folder


def run_here(capsys, *arguments):
    """Like `processes.viewfuse`, without a second of imports for each call."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ended:  # noqa: PT012
        patch.setattr(sys, "argv", ["viewfuse", *map(str, arguments)])
        main()
    stdout, stderr = capsys.readouterr()
    return SimpleNamespace(returncode=ended.value.code, stdout=stdout, stderr=stderr)
