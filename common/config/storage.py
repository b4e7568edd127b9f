"""How long a fusion server keeps events, and how much of the disk they may take."""

from pydantic import Field

from common.settings import Settings


class StorageConfig(Settings):
    """The retention limits of a server's events and evidence."""

    event_days: float = Field(400.0, gt=0, le=36_500)
    """Events and the audit trail are deleted at this age, but for events that are kept."""

    evidence_days: float = Field(30.0, gt=0, le=36_500)
    """Pictures and clips are deleted at this age, but for those of events that are kept."""

    max_gb: float = Field(10.0, ge=0.001, le=1_000_000)
    """The most that one server's events, pictures and clips take. The oldest clips go first."""

    @property
    def max_bytes(self) -> int:
        return round(self.max_gb * 1e9)
