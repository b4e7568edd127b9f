"""Compiling the demo's kernels on two cores, since they take most of a first start.

Run as a module, it compiles the edge's kernels into numba's cache.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from common.runtime.process import start_child


@contextmanager
def compiling_kernels() -> Iterator[None]:
    """Another process compiles the edge's during the block, and this one the server's after it."""
    # If it fails, whatever needs a kernel compiles it, and reports the error.
    with start_child(__name__, niceness=0, stderr=subprocess.DEVNULL) as edge:
        try:
            yield
            _compile_server()
            edge.wait()
        finally:
            edge.kill()


def _compile_server() -> None:
    import numpy as np

    from common.config.training import TrainingSettings
    from common.features.descriptor import Descriptor
    from common.features.recipe import Recipe
    from fusion_server.detectors.activity.movers import compile_movers
    from fusion_server.detectors.interfaces import MIN_TRAINING_S, TrainingTake
    from fusion_server.detectors.training import train_model
    from fusion_server.domain.frames import FusedFrame

    recipe = Recipe()
    motion = np.full(recipe.motion_size, 0.01, np.float16)
    times_s = np.arange(0, 2 * MIN_TRAINING_S, 0.2).tolist()
    frames = [FusedFrame(time_s, {"view": Descriptor(time_s, motion)}) for time_s in times_s]
    train_model("crowd", [TrainingTake("", lambda: frames)], {"view": recipe}, TrainingSettings())
    compile_movers()


if __name__ == "__main__":
    sys.modules.setdefault("scipy", None)  # type: ignore[arg-type]  # numba would load it.

    from common.features.recipe import Recipe
    from edge_node.pipeline.frame_pipeline import warm_up

    warm_up(Recipe())
