import os

import numpy as np

from common.errors import UnavailableError


class RednessExtractor:
    def extract(self, frame, grey, flow):
        cells = frame.rgb((8, 6)).astype(int)
        return {"redness": np.array([[(cells[..., 0] - cells[..., 2]).max()]], np.float16)}

    def reset(self):
        pass


def create(recipe):
    if os.environ.get("TOY_WEIGHTS") == "missing":
        raise UnavailableError("The toy's weights are missing.")
    return RednessExtractor()
