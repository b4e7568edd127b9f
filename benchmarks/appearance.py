"""What the appearance detector adds to a live edge, on a busy scene and on a still one."""

import tempfile
from pathlib import Path

from benchmarks.behaviour import compare_edges
from common.features.recipe import Recipe
from common.link.messages import DescriptorMessage, encode
from common.registry import DETECTORS
from edge_node.pipeline.frame_pipeline import Describer
from edge_node.sources.recordings import open_recording
from tests.support.videos import write_video
from viewfuse.demo.crowd import mill
from viewfuse.demo.render import Renderer
from viewfuse.demo.world import CAMERAS


def main():
    for title, people in (("Busy", 14), ("Still", 0)):
        with tempfile.TemporaryDirectory() as folder:
            renderer, video = Renderer(CAMERAS[0]), Path(folder) / "square.mp4"
            write_video(video, map(renderer.draw, mill(20, seed=1, fps=25, people=people)), 25)
            describer = Describer(recipe := Recipe().for_detectors(DETECTORS))
            descriptors = filter(None, map(describer.add, open_recording(video).frames()))
            sent = sum(len(encode(DescriptorMessage(recipe.fingerprint, d))) for d in descriptors)
            print(f"{title}: {people} generated walkers, H.264 at 640x360 and 25 fps.")
            print(f"All detectors together send {sent / 20e3:.0f} kB a second.\n", flush=True)
            compare_edges([str(video)], "appearance")


if __name__ == "__main__":
    main()
