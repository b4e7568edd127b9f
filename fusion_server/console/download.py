"""An event as a zip file to hand over: its evidence, a summary for people, and checksums."""

import contextlib
import csv
import hashlib
import io
import json
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from zoneinfo import ZoneInfo

from fusion_server.console.pages import TEMPLATES
from fusion_server.domain.events import explanation, headline
from fusion_server.store.evidence_files import EvidenceFiles, file_name
from fusion_server.store.records import StoredEvent, Trace

CHECKSUMS = "SHA256SUMS"


@dataclass(frozen=True, slots=True)
class Handover:
    """What a download says beyond the event itself."""

    who: str
    url: str
    time_zone: str | None
    """The scene's. None is the server's own."""
    recorder_links: Mapping[str, str]

    def local(self, time_s: float) -> datetime:
        zone = ZoneInfo(self.time_zone) if self.time_zone else None
        return datetime.fromtimestamp(time_s, UTC).astimezone(zone)

    def clock(self, time_s: float) -> str:
        local = self.local(time_s)
        offset = f"UTC{local:%z}"
        return f"{local:%Y-%m-%d %H:%M:%S}.{local.microsecond // 100_000} {offset[:6]}:{offset[6:]}"


def zipped(
    event: StoredEvent,
    trace: Trace,
    files: EvidenceFiles,
    handover: Handover,
    on_sealed: Callable[[str], object],
) -> Iterator[bytes]:
    """The zip file, piece by piece. `on_sealed` gets the checksum of the list of checksums."""
    buffer, checksums = _ChunkBuffer(), {}
    made = max(handover.local(event.raised_s).timetuple()[:6], (1980, 1, 1, 0, 0, 0))
    with zipfile.ZipFile(buffer, "w") as archive:

        def add(name: str, data: bytes) -> None:
            checksums[name] = hashlib.sha256(data).hexdigest()
            member = zipfile.ZipInfo(f"{event.scene}-{event.id}/{name}", made)
            member.external_attr = 0o100644 << 16
            # Clips do not shrink, but some readers cannot stream a member that is only stored.
            archive.writestr(member, data, zipfile.ZIP_DEFLATED, compresslevel=0)

        for name, data in _contents(event, trace, files, handover):
            add(name, data)
            yield buffer.drain()
        add("summary.html", _summary(event, handover, checksums).encode())
        add(
            CHECKSUMS, "".join(f"{digest}  {name}\n" for name, digest in checksums.items()).encode()
        )
    on_sealed(checksums[CHECKSUMS])
    yield buffer.drain()


def _summary(event: StoredEvent, handover: Handover, checksums: Mapping[str, str]) -> str:
    return TEMPLATES.get_template("evidence.html").render(
        event=event,
        headline=headline(event.causes),
        explanation=explanation(event.causes),
        evidence=[(file_name(each), each) for each in event.evidence],
        checksums=checksums,
        handover=handover,
        clock=handover.clock,
        utc=f"{datetime.fromtimestamp(event.start_s, UTC):%Y-%m-%d %H:%M:%S}",
        made_s=time.time(),
        version=version("viewfuse"),
    )


class _ChunkBuffer(io.RawIOBase):
    def __init__(self) -> None:
        self._written: list[bytes] = []

    def write(self, data: bytes, /) -> int:  # type: ignore[override]
        self._written.append(bytes(data))
        return len(data)

    def drain(self) -> bytes:
        written, self._written = self._written, []
        return b"".join(written)


def _contents(
    event: StoredEvent, trace: Trace, files: EvidenceFiles, handover: Handover
) -> Iterator[tuple[str, bytes]]:
    instants_s = {"start": event.start_s, "raised": event.raised_s, "end": event.end_s}
    clock = {n: handover.local(s).isoformat(timespec="milliseconds") for n, s in instants_s.items()}
    described = {"version": 1, **asdict(event), "views": event.views, "clock": clock}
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
