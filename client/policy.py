"""A site's own terms, the same in a simulation and in a hospital."""

from dataclasses import dataclass

from fedquilt.shared_models.study import Protocol


@dataclass(frozen=True)
class Policy:
    site: str
    withheld: frozenset[str] = frozenset()

    def modalities(self, protocol: Protocol) -> tuple[str, ...]:
        """The modalities that both the study and this policy allow here, in the study's order."""
        listed = protocol.terms(self.site).modalities
        allowed = set(protocol.modalities if listed is None else listed) - self.withheld
        return tuple(name for name in protocol.modalities if name in allowed)
