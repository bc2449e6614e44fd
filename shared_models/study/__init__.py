"""The study file, validated once into frozen objects."""

from fedquilt.shared_models.study.columns import Column, Modality, fold
from fedquilt.shared_models.study.document import Protocol, Study
from fedquilt.shared_models.study.files import (
    dump_study,
    load_study,
    parse_choices,
    parse_setting,
    parse_study,
    resolved,
    vary,
)
from fedquilt.shared_models.study.options import (
    Federation,
    ModelSettings,
    Privacy,
    SiteTerms,
    Split,
    Training,
)
from fedquilt.shared_models.study.simulation import Drop, Simulation

__all__ = [
    "Column",
    "Drop",
    "Federation",
    "Modality",
    "ModelSettings",
    "Privacy",
    "Protocol",
    "Simulation",
    "SiteTerms",
    "Split",
    "Study",
    "Training",
    "dump_study",
    "fold",
    "load_study",
    "parse_choices",
    "parse_setting",
    "parse_study",
    "resolved",
    "vary",
]
