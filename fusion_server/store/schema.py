"""The tables of the events database. Its version is the number of steps that it has taken."""

# A step is never edited once it is released: a change is a new step at the end.
STEPS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE events (
            id TEXT NOT NULL UNIQUE,
            scene TEXT NOT NULL,
            start_s REAL NOT NULL,
            raised_s REAL NOT NULL,
            end_s REAL NOT NULL,
            peak REAL NOT NULL,
            peak_s REAL NOT NULL,
            closed INTEGER NOT NULL,
            interrupted INTEGER NOT NULL,
            settled INTEGER NOT NULL,
            quiet TEXT,
            verdict TEXT,
            marked_by TEXT,
            marked_s REAL,
            acknowledged_by TEXT,
            acknowledged_s REAL,
            kept_by TEXT,
            kept_s REAL,
            evidence_bytes INTEGER NOT NULL,
            detectors TEXT NOT NULL,
            model_versions TEXT NOT NULL,
            evidence TEXT NOT NULL,
            causes TEXT NOT NULL,
            notes TEXT NOT NULL DEFAULT '[]'
        )""",
        "CREATE INDEX events_by_time ON events (raised_s, id)",
        "CREATE INDEX events_by_scene ON events (scene, raised_s, id)",
        "CREATE INDEX events_by_end ON events (scene, end_s, start_s)",
        "CREATE INDEX events_marked ON events (raised_s, id) WHERE verdict IS NOT NULL",
        "CREATE INDEX events_kept ON events (raised_s, id) WHERE kept_s IS NOT NULL",
        "CREATE INDEX events_unsettled ON events (raised_s) WHERE NOT settled",
        """CREATE INDEX events_alarming ON events (raised_s, id, acknowledged_s, quiet)
            WHERE acknowledged_s IS NULL AND quiet IS NULL""",
        """CREATE INDEX events_with_files ON events (raised_s, evidence_bytes)
            WHERE evidence_bytes > 0""",
        # `points` is rows of little-endian float32: seconds after `origin_s`, the score, and the
        # score of each of `views`. NaN stands for no score.
        """CREATE TABLE traces (
            event TEXT PRIMARY KEY REFERENCES events (id) ON DELETE CASCADE,
            origin_s REAL NOT NULL,
            views TEXT NOT NULL,
            points BLOB NOT NULL
        )""",
        """CREATE TABLE outbox (
            target TEXT NOT NULL,
            id TEXT NOT NULL,
            type TEXT NOT NULL,
            scene TEXT NOT NULL,
            subject TEXT NOT NULL,
            made_s REAL NOT NULL,
            body BLOB NOT NULL,
            PRIMARY KEY (target, id)
        )""",
        """CREATE TABLE flags (
            kind TEXT NOT NULL,
            scene TEXT NOT NULL,
            who TEXT NOT NULL,
            time_s REAL NOT NULL,
            until_s REAL NOT NULL,
            PRIMARY KEY (kind, scene)
        )""",
        """CREATE TABLE audit (
            number INTEGER PRIMARY KEY AUTOINCREMENT,
            time_s REAL NOT NULL,
            who TEXT NOT NULL,
            action TEXT NOT NULL,
            scene TEXT NOT NULL,
            event TEXT NOT NULL,
            detail TEXT NOT NULL
        )""",
        "CREATE INDEX audit_by_time ON audit (time_s)",
        "CREATE INDEX audit_by_scene ON audit (scene) WHERE scene != ''",
        "CREATE INDEX audit_by_event ON audit (event) WHERE event != ''",
        "CREATE TABLE runs (from_s REAL PRIMARY KEY, until_s REAL NOT NULL)",
    ),
    (
        "ALTER TABLE events ADD COLUMN found_late INTEGER NOT NULL DEFAULT 0",
        """CREATE TABLE gaps (
            scene TEXT NOT NULL,
            camera TEXT NOT NULL,
            start_s REAL NOT NULL,
            end_s REAL,
            cause TEXT NOT NULL,
            partial INTEGER NOT NULL,
            scored_late_s REAL NOT NULL,
            PRIMARY KEY (scene, start_s, camera)
        )""",
        "CREATE INDEX gaps_by_time ON gaps (start_s)",
    ),
)
