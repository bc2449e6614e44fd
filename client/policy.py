"""A site's own terms, the same in a simulation and in a hospital."""

from dataclasses import dataclass

from fedquilt.shared_models.study import Protocol


@dataclass(frozen=True)
class Policy:
    site: str
    withheld: frozenset[str] = frozenset()
    epsilon_cap: float = 10.0  # on the sum over all runs and studies
    delta_cap: float = 1e-3
    smallest_group: int = 10  # without privacy, the fewest patients that anything sent may be drawn from

    def modalities(self, protocol: Protocol) -> tuple[str, ...]:
        """The modalities that both the study and this policy allow here, in the study's order."""
        listed = protocol.terms(self.site).modalities
        allowed = set(protocol.modalities if listed is None else listed) - self.withheld
        return tuple(name for name in protocol.modalities if name in allowed)
