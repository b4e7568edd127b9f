"""The process from which `viewfuse up` forks its edges, so that they share what it has loaded.

It loads the libraries, the kernels and the weights for the detectors in its arguments. It reads
nothing of the site, so an edge inherits no other camera's key or password. It runs on Linux only.
"""

import ctypes
import gc
import json
import os
import select
import socket
import sys
import time
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from common.errors import UnavailableError
from common.runtime.process import LIFELINE_VARIABLE, ONE_THREAD
from viewfuse.cli.main import main
from viewfuse.site.forking import LONGEST_REQUEST, PROCESS_ID


def preload(detectors: Sequence[str]) -> None:
    # As `viewfuse edge` does, before NumPy and numba load.
    os.environ.update(ONE_THREAD)
    sys.modules.setdefault("scipy", None)  # type: ignore[arg-type]

    import cv2

    from common.features.recipe import Recipe
    from common.runtime.compiled import release_compiler, release_freed_memory
    from edge_node.pipeline.frame_pipeline import warm_up

    cv2.setNumThreads(1)
    import_module("edge_node.app.main")
    settings = Recipe().for_detectors(detectors).extractor_settings
    for name in list(settings):
        module = import_module(f"edge_node.extractors.{name}.extractor")
        try:
            getattr(module, "preload", lambda: None)()
        except UnavailableError:
            del settings[name]  # Each edge reports this, and tries again by itself.
            print(
                f"warning: the edges cannot share the {name} detector's weights, so each will "
                "hold its own. Run `viewfuse weights`, and then restart `viewfuse up`.",
                file=sys.stderr,
            )
    warm_up(Recipe().with_extractors(settings))
    gc.collect()
    # A collection writes to every object that it visits, which would copy the shared pages.
    gc.freeze()
    release_compiler()
    release_freed_memory()


def serve(lifeline: socket.socket) -> list[str] | None:
    """Returns only in a new edge, with its arguments, or with None once `up` has gone."""
    with lifeline:
        try:
            while True:
                lifeline.send(b".")
                if not select.select([lifeline], [], [], 1.0)[0]:
                    continue
                request, descriptors, _, _ = socket.recv_fds(lifeline, LONGEST_REQUEST, 1)
                if not descriptors:
                    return None
                if _fork_orphan():
                    os.setpgid(0, 0)
                    os.write(descriptors[0], PROCESS_ID.pack(os.getpid()))
                    os.environ[LIFELINE_VARIABLE] = str(descriptors[0])
                    return list(json.loads(request))
                os.close(descriptors[0])
        except ConnectionError:
            return None


def _fork_orphan() -> bool:
    """Fork twice, so that `up` adopts the new process. True in that process, once it is adopted."""
    if between := os.fork():
        os.waitpid(between, 0)
        return False
    between = os.getpid()
    if os.fork():
        os._exit(0)
    while os.getppid() == between:
        time.sleep(0.001)
    return True


def _show_as(arguments: Sequence[str]) -> None:
    """Overwrite the command line that `ps` shows. `up` pads the parent's to make room."""
    room = len(Path("/proc/self/cmdline").read_bytes())
    line = b"\0".join(map(os.fsencode, arguments))[: room - 1].ljust(room, b"\0")
    ctypes.memmove(ctypes.c_void_p.in_dll(ctypes.CDLL(None), "program_invocation_name"), line, room)


if __name__ == "__main__":
    preload([word for word in sys.argv[1:] if word.strip()])
    # A lock that another thread holds at a fork stays locked for good.
    if len(list(Path("/proc/self/task").iterdir())) > 1:
        sys.exit("A library has started a thread, so edges start on their own and share less.")
    if given := serve(socket.socket(fileno=int(os.environ.pop(LIFELINE_VARIABLE)))):
        _show_as([sys.executable, "-P", "-m", "viewfuse", *given])
        sys.argv[1:] = given
        main()
