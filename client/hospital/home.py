"""A site's folder."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fedquilt.client.hospital.approval import Approvals
from fedquilt.client.hospital.audit import AuditLog
from fedquilt.client.hospital.settings import SiteSettings
from fedquilt.client.privacy.ledger import Ledger
from fedquilt.shared_models.storage import write_whole

SETTINGS, LEDGER, AUDIT = "site.yaml", "ledger.sqlite", "audit.sqlite"


@dataclass(frozen=True)
class SiteHome:
    path: Path

    def create(self, settings: SiteSettings) -> None:
        Ledger.create(self.path / LEDGER)
        AuditLog.create(self.path / AUDIT)
        write_whole(self.path / SETTINGS, settings.as_yaml(), private=True)

    def settings(self) -> SiteSettings:
        """As the file stands now, with its paths made absolute."""
        settings = SiteSettings.load(self.path / SETTINGS)
        paths = {key: (self.path / p.expanduser()).resolve() for key, p in settings if isinstance(p, Path)}
        return settings.model_copy(update=paths)

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.path / LEDGER)

    @cached_property
    def audit(self) -> AuditLog:
        return AuditLog(self.path / AUDIT)

    @cached_property
    def approvals(self) -> Approvals:
        return Approvals(self.path / "approvals")

    @property
    def models(self) -> Path:
        return self.path / "models"

    @property
    def weights(self) -> Path:
        """Where image encoders' weights are looked for. A site downloads nothing."""
        return self.path / "weights"
