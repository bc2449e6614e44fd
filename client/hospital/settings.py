"""`site.yaml`: a hospital's own terms. No study or request can change them."""

from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import Field

from fedquilt.client.policy import Policy
from fedquilt.shared_models.settings import Settings, SiteName
from fedquilt.shared_models.study import Protocol, fold
from fedquilt.shared_models.study.mapping import SiteMapping
from fedquilt.shared_models.study.section import Name, Section

MEGABYTE = 10**6


class Bounds(Section):
    rounds: Annotated[int, Field(ge=1)] = 1000
    local_steps: Annotated[int, Field(ge=1)] = 200
    batch_size: Annotated[int, Field(ge=1)] = 1024
    message_mb: Annotated[int, Field(ge=1, le=2000)] = 256

    def exceeded(self, protocol: Protocol) -> list[str]:
        return [
            f"training.{key} is {asked}, and the site's bound is {getattr(self, key)}"
            for key in ("rounds", "local_steps", "batch_size")
            if (asked := getattr(protocol.training, key)) > getattr(self, key)
        ]


class SiteSettings(Settings):
    made_by: ClassVar[str] = "fedquilt site init"

    name: SiteName
    data: Path = Field(description="The folder of this site's data, absolute or relative to this file.")
    mappings: dict[Name, SiteMapping] = Field(
        default_factory=dict,
        description="By study: how this site's export gives its columns, if not plainly.",
    )
    modalities: tuple[Name, ...] | None = Field(
        None, description="The modalities that may be used, such as [labs, scan]. null allows any approved."
    )
    epsilon_cap: float = Field(
        Policy.epsilon_cap, ge=0, description="The most that all private runs together may spend."
    )
    delta_cap: float = Field(Policy.delta_cap, ge=0)
    smallest_group: int = Field(
        Policy.smallest_group, ge=1, description="Without privacy, nothing is drawn from fewer patients."
    )
    bounds: Bounds = Field(
        default_factory=Bounds, description="The most that a run may ask for, and the largest request."
    )
    proxy: Annotated[str, Field(pattern=r"^https?://\S+$")] | None = Field(
        None, description="The HTTPS proxy, such as http://proxy:3128. null follows HTTPS_PROXY and NO_PROXY."
    )
    proxy_authority: Path | None = Field(
        None, description="The hospital's own authority, as a PEM file, where the proxy opens TLS."
    )

    def mapping(self, protocol: Protocol) -> SiteMapping:
        return self.mappings.get(protocol.name) or SiteMapping()

    def policy(self, protocol: Protocol) -> Policy:
        allowed = set(map(fold, protocol.modalities if self.modalities is None else self.modalities))
        withheld = frozenset(name for name in protocol.modalities if fold(name) not in allowed)
        return Policy(self.name, withheld, self.epsilon_cap, self.delta_cap, self.smallest_group)
