"""An event with its trace, pictures and clips as one zip file, made while it is sent."""

import contextlib
import csv
import io
import json
import time
import zipfile
from collections.abc import Iterator
from dataclasses import asdict

from fusion_server.store.evidence_files import EvidenceFiles, file_name
from fusion_server.store.records import StoredEvent, Trace


class _ChunkBuffer(io.RawIOBase):
    def __init__(self) -> None:
        self._written: list[bytes] = []

    def write(self, data: bytes, /) -> int:  # type: ignore[override]
        self._written.append(bytes(data))
        return len(data)

    def drain(self) -> bytes:
        written, self._written = self._written, []
        return b"".join(written)


def zipped(event: StoredEvent, trace: Trace, files: EvidenceFiles) -> Iterator[bytes]:
    buffer = _ChunkBuffer()
    made = max(time.gmtime(event.raised_s)[:6], (1980, 1, 1, 0, 0, 0))
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in _contents(event, trace, files):
            member = zipfile.ZipInfo(f"{event.scene}-{event.id}/{name}", made)
            member.external_attr = 0o100644 << 16
            # Clips do not shrink, but some readers cannot stream a member that is only stored.
            archive.writestr(member, data, zipfile.ZIP_DEFLATED, compresslevel=0)
            yield buffer.drain()
    yield buffer.drain()


def _contents(
    event: StoredEvent, trace: Trace, files: EvidenceFiles
) -> Iterator[tuple[str, bytes]]:
    described = {"version": 1, **asdict(event), "views": event.views}
    yield "event.json", json.dumps(described, indent=2).encode()
    table = io.StringIO()
    rows = csv.writer(table)
    rows.writerow(["time_s", "score", *(f"score_{view}" for view in trace.view_scores)])
    rows.writerows(zip(trace.times_s, trace.scores, *trace.view_scores.values(), strict=True))
    yield "trace.csv", table.getvalue().encode()
    for evidence in event.evidence:
        if evidence.state == "ready":
            with contextlib.suppress(FileNotFoundError):
                yield file_name(evidence), files.path(event.id, evidence).read_bytes()
