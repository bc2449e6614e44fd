"""Whether a site counts as connected."""

import math
import time
from dataclasses import dataclass, replace
from typing import Self

from fedquilt.shared_models.errors import plain

# A site that falls silent keeps its place for this long, so a restart or a short cut costs it no round.
PATIENCE_SECONDS = 120.0
QUIET_SECONDS = 30.0  # longer than the gap between heartbeats
# After the coordinator starts, running sites need this long to dial in again.
REDIAL_SECONDS = 15.0
CONNECTED, SILENT, AWAITED, OFFLINE = "connected", "silent", "awaited", "offline"


@dataclass(frozen=True)
class Presence:
    version: str | None = None
    heard_at: float | None = None
    expected_until: float = -math.inf

    @classmethod
    def awaited(cls) -> Self:
        return cls(expected_until=time.monotonic() + REDIAL_SECONDS)

    @classmethod
    def now(cls, version: str) -> Self:
        return cls(plain(version or "unknown")[:40], time.monotonic(), time.monotonic() + PATIENCE_SECONDS)

    def stopped(self) -> Self:
        return replace(self, expected_until=-math.inf)

    @property
    def silence(self) -> float | None:
        return None if self.heard_at is None else time.monotonic() - self.heard_at

    @property
    def state(self) -> str:
        if time.monotonic() > self.expected_until:
            return OFFLINE
        silence = self.silence
        return AWAITED if silence is None else CONNECTED if silence < QUIET_SECONDS else SILENT
