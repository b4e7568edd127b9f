"""Adds a toy detector, which finds red things, to every process with this folder on PYTHONPATH.

The registry entries are those that a real detector makes. The finder stands in for putting the
files into the source tree.
"""

import sys
from importlib.util import spec_from_file_location
from pathlib import Path

from common import registry

registry.EXTRACTORS += ("redness",)
registry.DETECTORS["toy"] = registry.DetectorEntry(
    sees="red things",
    extractors=("redness",),
    reasons={"red": registry.ReasonText("Something red", "a red thing appeared")},
)
registry.REASONS.update(registry.DETECTORS["toy"].reasons)

FILES = {
    "common.features.redness": "settings.py",
    "edge_node.extractors.redness": "extractor/__init__.py",
    "fusion_server.detectors.toy": "detector/__init__.py",
}


class Finder:
    def find_spec(self, name, path, target=None):
        if name not in FILES:
            return None
        return spec_from_file_location(name, Path(__file__).parent / FILES[name])


sys.meta_path.append(Finder())
