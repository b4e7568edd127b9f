"""The appearance detector's tables in the manual.

`python -m benchmarks.appearance [cost] [datasets] [nuisances] [NAME...]` prints some or all of
them. Names choose among the data sets.
"""

import sys
import tempfile
from pathlib import Path

import viewfuse
from benchmarks.behaviour import compare_edges
from benchmarks.report import print_table
from common.config.training import TrainingSettings
from common.features.recipe import Recipe
from common.link.messages import DescriptorMessage, encode
from common.registry import DETECTORS
from edge_node.pipeline.frame_pipeline import Describer
from edge_node.sources.recordings import open_recording
from fusion_server.models.model_file import combine
from tests.support.needs import footage_folder
from tests.support.nuisances import NUISANCES, degrade
from tests.support.trials import NUISANCE_TAKES
from tests.support.videos import write_video
from viewfuse.demo.crowd import mill
from viewfuse.demo.render import Renderer
from viewfuse.demo.world import CAMERAS
from viewfuse.evaluation.dataset import open_dataset
from viewfuse.evaluation.measures import measure
from viewfuse.offline.describing import TakeExtractor
from viewfuse.offline.progress import Progress
from viewfuse.offline.training import fit, scene_views

PAIR = ("crowd", "appearance")
ORDINARY = ("wallflower-bootstrap", "pets2001-clouds", "intel-kiosk", "cdnet-tree", "cdnet-traffic")


def cost(_names):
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


def datasets(names):
    folders = sorted(path.parent for path in footage_folder().glob("*/labels.csv"))
    rows = (
        [folder.name, *(_ordinary(folder) if folder.name in ORDINARY else _labelled(folder))]
        for folder in ([footage_folder() / name for name in names] or folders)
    )
    print_table(["data", "crowd: AUC, found, false", "appearance", "both", "its reasons"], rows)


def _labelled(folder):
    dataset = open_dataset(folder, None, None, Progress(False), None)
    recipes = dict.fromkeys(scene_views(dataset.train), Recipe().for_detectors(PAIR))
    with TakeExtractor(Progress(False), cache=True) as extractor:
        train, test = (list(extractor.describe(t, recipes)) for t in (dataset.train, dataset.test))
        own = fit(train, recipes, ["appearance"], TrainingSettings())
        try:
            models = [crowd := fit(train, recipes, ["crowd"], TrainingSettings()), own]
            models.append(combine([crowd, own]))
        except viewfuse.InputError:
            models = [None, own, own]
        results = [model and measure(model, test, dataset.spans) for model in models]
    cells = [r and f"{r.auc:.3f}, {r.found} of {r.spans}, {r.false_events}" for r in results]
    return [*(cell or "–" for cell in cells), _reasons(take.scan for take in results[1].takes)]


def _ordinary(folder):
    model = viewfuse.train(sorted(folder.glob("train/*")), detector="appearance")
    scans = viewfuse.scan(model, sorted(folder.glob("test/*")))
    return ["", f"{sum(len(scan.events) for scan in scans)} false", "", _reasons(scans)]


def _reasons(scans):
    reasons = [event.causes[0].reason for scan in scans for event in scan.events]
    return ", ".join(f"{reasons.count(reason)} `{reason}`" for reason in sorted(set(reasons)))


def nuisances(names):
    """Trained on clean footage: the events that start before a degraded take's abnormal part."""
    rows = []
    for name in names or NUISANCE_TAKES:
        ((take, abnormal_s),) = NUISANCE_TAKES[name]
        folder, failed = footage_folder() / name, []
        model = viewfuse.train(sorted(folder.glob("train/*")), detector="appearance")
        for nuisance in NUISANCES:
            with tempfile.TemporaryDirectory() as scratch:
                copy = degrade(folder / "test" / take, Path(scratch) / "take.mp4", nuisance)
                (scan,) = viewfuse.scan(model, copy)
            failed += [nuisance for event in scan.events if event.start_s < abnormal_s - 1]
        rows.append([name, len(NUISANCES), "; ".join(failed) or "none"])
    print_table(["data", "trials", "false events"], rows)


def main(words):
    tables = {table.__name__: table for table in (cost, datasets, nuisances)}
    for table in [tables[word] for word in words if word in tables] or tables.values():
        table([word for word in words if word not in tables])


if __name__ == "__main__":
    main(sys.argv[1:])
