"""A whole study, and its protocol: the part that the sites and the coordinator agree on."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, PrivateAttr, field_validator, model_validator

from fedquilt.shared_models.study.columns import Modality, fold, require_distinct
from fedquilt.shared_models.study.mapping import SiteMapping, StudyMapping
from fedquilt.shared_models.study.options import (
    CalibrationSettings,
    Federation,
    ModelSettings,
    Privacy,
    SiteTerms,
    Split,
    Training,
)
from fedquilt.shared_models.study.presets import with_defaults
from fedquilt.shared_models.study.section import Name, Section, require_known
from fedquilt.shared_models.study.simulation import Simulation

FORMAT = 1
MOST_CLASSES = 100
MOST_MODALITIES = 32
EVIDENCE_SOURCES = ("shared", "baseline")


class Protocol(Section):
    format: Annotated[int, Field(ge=1)] = FORMAT
    name: Name = "study"
    description: str = ""
    classes: Annotated[tuple[Name, ...], Field(min_length=2, max_length=MOST_CLASSES)]
    modalities: Annotated[dict[Name, Modality], Field(min_length=1, max_length=MOST_MODALITIES)]
    model: ModelSettings
    training: Training
    federation: Federation
    privacy: Privacy | None = None
    calibration: CalibrationSettings = Field(default_factory=CalibrationSettings)
    split: Split = Field(default_factory=Split)
    sites: dict[Name, SiteTerms] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _presets(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if str(given.get("format")).isdecimal() and int(given["format"]) > FORMAT:
            raise ValueError(f"format: this release reads studies up to format {FORMAT}. Upgrade FedQuilt")
        if given.get("privacy", True) is None:
            raise ValueError("privacy: it is empty. Write 'privacy: {epsilon: 3}', or remove the line")
        return with_defaults(given)

    @field_validator("classes", "modalities")
    @classmethod
    def _distinct(cls, names: Any) -> Any:
        require_distinct(names)
        return names

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name in self.modalities:
            if fold(name) in EVIDENCE_SOURCES:
                raise ValueError(f"modalities: evidence uses the name '{name}'. Give this modality another")
        for site, terms in self.sites.items():
            require_known(f"sites.{site}.modalities", terms.modalities, self.modalities)
            if terms.epsilon is not None and self.privacy is None:
                raise ValueError(
                    f"sites.{site}.epsilon: the study is not private. Add 'privacy: {{epsilon: 3}}'"
                )
            if terms.patients and self.privacy and self.privacy.delta * terms.patients >= 1:
                raise ValueError(
                    f"privacy.delta: make it well under 1 / {terms.patients}, the size of {site}"
                )
        if self.privacy and self.model.name == "imdr" and self.model.logit_loss == "relations":
            raise ValueError(
                "model.logit_loss: 'relations' couples patients, so it is not private. Remove it"
            )
        if self.privacy and self.model.stand_in:
            raise ValueError(
                "model.stand_in needs a direct path fitted first, which is not private. Remove it"
            )
        if self.calibration.sensitivity and len(self.classes) > 2:
            raise ValueError("calibration.sensitivity needs a study of two classes. Remove it")
        if self.end_to_end and self.model.name == "linear":
            raise ValueError(
                f"model.name: 'linear' cannot train the encoder of '{self.end_to_end[0]}'. "
                "Name another network, or remove 'frozen: false'"
            )
        return self

    @property
    def end_to_end(self) -> list[str]:
        """The modalities whose encoders are trained."""
        return [name for name, modality in self.modalities.items() if not modality.frozen]

    def with_network(self, own: str) -> Self:
        """With the code that `own` carries, if that is the network which it names."""
        if own != self.model.name:
            return self
        return self.model_copy(update={"model": self.model.model_copy(update={"name": own})})

    def terms(self, site: str) -> SiteTerms:
        return self.sites.get(site) or SiteTerms()

    def require_fit(self, mapping: SiteMapping) -> None:
        """Raise a ValueError where a mapping names what this study does not declare."""
        mapping.require_fit(
            {
                name: {title: not column.levels for title, column in modality.columns.items()}
                for name, modality in self.modalities.items()
            }
        )


class Study(Protocol):
    """A protocol and its source: where a simulation's data lies, and how files are read."""

    data: Path | None = None
    mapping: StudyMapping | None = None
    simulation: Simulation = Field(default_factory=Simulation)
    _typed: dict[str, Any] = PrivateAttr(default_factory=dict)

    @classmethod
    def from_typed(cls, typed: dict[str, Any]) -> Self:
        study = cls.model_validate(typed)
        study._typed = typed
        return study

    @property
    def typed(self) -> dict[str, Any]:
        """The keys as the user gave them, before presets filled in the rest."""
        return self._typed or self.model_dump(mode="json", exclude_none=True)

    @model_validator(mode="after")
    def _mapped_names(self) -> Self:
        if self.mapping is not None:
            self.require_fit(self.mapping)
        return self

    @model_validator(mode="after")
    def _simulation_names(self) -> Self:
        for site, withheld in self.simulation.withhold.items():
            require_known(f"simulation.withhold.{site}", withheld, self.modalities)
        for key, drops in ("drop", self.simulation.drop), ("drop_at_test", self.simulation.drop_at_test):
            require_known(f"simulation.{key}", drops, self.modalities)
            for modality, rules in drops.items():
                for rule in rules:
                    require_known(f"simulation.{key}.{modality}.classes", rule.classes, self.classes)
        for key, levels in ("noise", self.simulation.noise), ("noise_at_test", self.simulation.noise_at_test):
            require_known(f"simulation.{key}", levels, self.modalities)
            if tables := [name for name in levels if not self.modalities[name].is_image]:
                raise ValueError(
                    f"simulation.{key}: '{tables[0]}' is a table, and noise is for images. Remove it"
                )
        return self

    def protocol_json(self) -> str:
        """All that is sent to the sites. No path and no rule for reading a file is part of it."""
        reading = {"file": True, "folder": True, "columns": {"__all__": {"missing"}}}
        source: Any = {"data": True, "mapping": True, "simulation": True, "modalities": {"__all__": reading}}
        source["federation"] = {"quorum", "deadline"}  # the coordinator's own, and free to change on resuming
        return self.model_dump_json(exclude=source, exclude_defaults=True)
