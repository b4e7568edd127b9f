"""Compiles the numba kernels into their cache, so that a container compiles nothing as it starts.

The image's build runs this module.
"""

import tempfile
from pathlib import Path

import numpy as np

import viewfuse
from fusion_server.detectors.activity.movers import compile_movers
from viewfuse.demo.crowd import mill
from viewfuse.demo.render import Renderer
from viewfuse.demo.world import CAMERAS

_FPS = 10
_CORNER = ((0.0, 0.0), (0.2, 0.0), (0.0, 0.2))


def compile_kernels() -> None:
    """Train and scan, with a mask, a step of the light and a shake, each of which has kernels."""
    renderer = Renderer(CAMERAS[0])
    frames = [renderer.draw(moment)[..., 1] for moment in mill(12, seed=0, fps=_FPS)]
    take = {"plain": frames, "masked": frames}
    with tempfile.TemporaryDirectory() as folder:
        # Through a file, since the arrays of a loaded model may be of other types.
        model = Path(folder, "model")
        trained = viewfuse.train(take, fps=_FPS, masks={"masked": [_CORNER]}, detector="crowd")
        viewfuse.save(trained, model)
        disturbed = [
            *frames[:20],
            frames[20] // 4 * 3,
            *frames[21:30],
            np.roll(frames[30], 6, axis=1),
        ]
        viewfuse.scan(model, dict.fromkeys(take, disturbed), fps=_FPS)
    viewfuse.train(frames, fps=_FPS, detector="behaviour").scorer()
    compile_movers()


if __name__ == "__main__":
    compile_kernels()
