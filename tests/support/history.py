"""Moments and score series put straight into a site's state."""

from contextlib import closing

import numpy as np

from fusion_server.domain.frames import Cause
from fusion_server.store import event_table, moments
from fusion_server.store.database import Database
from fusion_server.store.evidence_files import EvidenceFiles
from fusion_server.store.records import Evidence
from fusion_server.store.score_series import POINT, ScoreSeries

CAUSE = Cause("north", "speed", (0.25, 0.25, 0.75, 0.75))


def made_up_moment(scene, time_s, peak, *, size=0, causes=(CAUSE,), view="north"):
    return moments.moment_at(
        time_s,
        Evidence(view, "picture", "ready" if size else "expired", time_s, time_s, size),
        id=event_table.new_id(time_s),
        scene=scene,
        peak=peak,
        causes=causes,
        detectors=("crowd",),
        model_versions={"crowd": 1},
    )


def store_moments(server_state, found, picture=None):
    """Each picture that is ready is written, as zeros unless `picture` is given."""
    server_state.mkdir(parents=True, exist_ok=True)
    files = EvidenceFiles(server_state)
    with closing(Database(server_state)) as database, database.writing() as connection:
        for moment in found:
            moments.save(connection, moment)
            if cover := moment.cover:
                files.path(moment.id, cover).parent.mkdir(parents=True, exist_ok=True)
                files.path(moment.id, cover).write_bytes(picture or bytes(cover.size))


def store_series(site, scene, since_s, until_s, step_s, *, unwatched=(), silenced=None, seed=0):
    """A place that is busy by day, watched but for some spans. Finer points are left empty.

    `silenced` has a span for `snoozed_s`, `disarmed_s` or both.
    """
    first = int(since_s // step_s)
    times_s = np.arange(first, until_s // step_s) * step_s
    random = np.random.default_rng(seed)
    busy = np.sin(np.pi * (times_s % 86_400) / 86_400) ** 4 * random.uniform(0.6, 1, len(times_s))
    points = np.zeros(len(times_s), POINT)
    points["peak"] = 0.1 + 0.3 * busy + random.exponential(0.03, len(times_s))
    points["activity"] = 0.1 * busy
    points["seen_s"] = points["scored_s"] = points["complete_s"] = step_s
    for name, (start_s, end_s) in (silenced or {}).items():
        points[name][(times_s >= start_s) & (times_s < end_s)] = step_s
    for start_s, end_s in unwatched:
        points[(times_s >= start_s) & (times_s < end_s)] = 0
    series = ScoreSeries(site.scene_state(scene))
    series.begin(first * step_s)
    series.write(step_s, first, points)
