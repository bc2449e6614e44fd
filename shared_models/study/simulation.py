"""The study's section on how a simulation makes sites from one cohort."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from fedquilt.shared_models.study.section import Name, Section, Share

MOST_SITES = 1_000


class Drop(Section):
    """A share of the patients lose a modality: at every site and in every class, unless some are named."""

    rate: Share = 1.0
    sites: tuple[Name, ...] | None = None
    classes: tuple[Name, ...] | None = None


def _as_rules(given: Any) -> Any:
    rules = given if isinstance(given, list | tuple) else [given]
    return [rule if isinstance(rule, dict | Drop) else {"rate": rule or 0} for rule in rules]


Drops = dict[Name, Annotated[tuple[Drop, ...], BeforeValidator(_as_rules)]]


class Simulation(Section):
    sites: Annotated[int, Field(ge=1, le=MOST_SITES)] = 4
    label_skew: Share = 0.0
    size_skew: Share = 0.0
    epsilon_cap: Annotated[float, Field(gt=0)] | None = None
    smallest_group: Annotated[int, Field(ge=1)] = 1
    withhold: dict[Name, tuple[Name, ...]] = Field(default_factory=dict)
    drop: Drops = Field(default_factory=dict)
    drop_at_test: Drops = Field(default_factory=dict)
    noise: dict[Name, Share] = Field(default_factory=dict)  # IMDR's level α, by image modality
    noise_at_test: dict[Name, Share] = Field(default_factory=dict)
