"""The modalities of a study, and their columns."""

import unicodedata
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, TypeAdapter, ValidationInfo, field_validator, model_validator

from fedquilt.shared_models.study.encoders import ENCODERS, STAGES, EncoderName
from fedquilt.shared_models.study.mapping import InsidePath
from fedquilt.shared_models.study.section import Name, Section, Share

MOST_CATEGORIES = 1_000
GENOTYPE_FEATURES = 1_024
DOSAGES = (0.0, 2.0)
STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")

# These are filled in, and are not the fields' defaults, so that a saved study always spells them out.
_FILLED: dict[str, dict[str, Any]] = {
    "table": {},
    "image": {"encoder": "resnet18", "stage": 3, "size": 128},
    "volume": {
        "encoder": "resnet18",
        "stage": 3,
        "size": 112,
        "axes": (0, 1, 2),
        "slices": 1,
        "sampling": "mean",
        "pooling": "mean",
    },
}
# An encoder that is trained end to end is whole, and sees a volume as one block of slices.
_END_TO_END: dict[str, dict[str, Any]] = {
    "image": {"stage": STAGES, "size": 224},
    "volume": {"stage": STAGES, "axes": (0,), "slices": 32},
}
_IMAGE_KEYS = ("frozen", "pretrained", "augment", "folder", "checksum", "training_noise")
_KEYS = {
    "table": ("file", "columns"),
    "genotypes": ("file", "columns", "features", "panel"),
    "image": (*_IMAGE_KEYS, *_FILLED["image"]),
    "volume": (*_IMAGE_KEYS, *_FILLED["volume"]),
}


def fold(name: str) -> str:
    """The form in which names and categories are matched: case, stray spaces and quote styles aside."""
    return " ".join(unicodedata.normalize("NFKC", name).translate(STRAIGHT_QUOTES).split()).casefold()


def require_distinct(names: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if fold(name) in seen:
            raise ValueError(f"'{name}' repeats '{seen[fold(name)]}' (case and spaces aside). Keep one")
        seen[fold(name)] = name


class Column(Section):
    """A number or, where it declares `categories`, a category."""

    unit: str | None = None
    range: tuple[float, float] | None = None
    missing: tuple[Name, ...] = ()
    categories: Annotated[tuple[Name, ...], Field(max_length=MOST_CATEGORIES)] | None = None
    other: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("write the range as [lowest, highest]")
        if self.categories is None:
            if self.other:
                raise ValueError("'other' is for a column with 'categories'. Add them, or remove it")
        elif self.range:
            raise ValueError("a column has 'categories' or a 'range'. Remove one")
        elif not self.levels:
            raise ValueError("list at least one category")
        require_distinct((*(self.categories or ()), *self.missing))
        return self

    @property
    def levels(self) -> int:
        """How many codes a category has, with one for `other`. A number has none."""
        return 0 if self.categories is None else len(self.categories) + self.other


class Modality(Section):
    """A table with a row per subject, a folder with an image or a volume per subject, or genotypes.

    Genotypes are the dosages of the variants that `columns` lists, or else `features` sums over all variants.
    `file` defaults to `<modality>.csv`, and `folder` to `<modality>`. A key of another kind is None.
    """

    kind: Literal["table", "image", "volume", "genotypes"] = "table"
    file: InsidePath | None = None
    columns: dict[Name, Column] = Field(default_factory=dict)
    features: Annotated[int, Field(ge=16, le=16_384)] | None = None
    panel: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = None  # a sketch of the set of variants
    folder: InsidePath | None = None
    encoder: EncoderName | None = None
    checksum: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = None  # the SHA-256 of its weights
    stage: Annotated[int, Field(ge=1, le=STAGES)] | None = None  # the last of its stages that is used
    size: Annotated[int, Field(ge=32, le=1024)] | None = None
    axes: Annotated[tuple[Annotated[int, Field(ge=0, le=2)], ...], Field(min_length=1)] | None = None
    slices: Annotated[int, Field(ge=1, le=256)] | None = None  # along each axis
    sampling: Literal["mean", "middle"] | None = None
    pooling: Literal["mean", "max"] | None = None
    training_noise: Share = 0.0
    frozen: bool = True  # False trains the encoder end to end
    pretrained: bool = True
    augment: bool = True

    @model_validator(mode="before")
    @classmethod
    def _filled(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("kind") == "genotypes" and not given.get("columns"):
            return given | {"features": given.get("features") or GENOTYPE_FEATURES}
        if not isinstance(given, dict) or str(given.get("kind")) not in ("image", "volume"):
            return given
        frozen = given.get("frozen") is None or TypeAdapter(bool).validate_python(given["frozen"])
        defaults = _FILLED[given["kind"]] | ({} if frozen else _END_TO_END[given["kind"]])
        filled = defaults | {key: value for key, value in given.items() if value is not None}
        published = ENCODERS.get(str(filled["encoder"]))
        return {"checksum": published and published.checksum} | filled

    @field_validator("columns", mode="before")
    @classmethod
    def _names_alone(cls, columns: Any) -> Any:
        if isinstance(columns, list) and all(isinstance(name, str) for name in columns):
            require_distinct(columns)
            return dict.fromkeys(columns)
        return columns

    @field_validator("columns")
    @classmethod
    def _dosages(cls, columns: dict[str, Column], info: ValidationInfo) -> dict[str, Column]:
        if info.data.get("kind") != "genotypes":
            return columns
        if not set(columns.values()) <= {Column(), Column(range=DOSAGES)}:
            raise ValueError("list the variants' ids alone, such as [rs429358, rs7412]")
        return dict.fromkeys(columns, Column(range=DOSAGES))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for key, value in self:
            default = type(self).model_fields[key].get_default(call_default_factory=True)
            if value != default and key not in ("kind", *_KEYS[self.kind]):
                kinds = " or ".join(kind for kind, keys in _KEYS.items() if key in keys)
                raise ValueError(f"'{key}' is for a modality of kind {kinds}. Set 'kind', or remove it")
        if self.columns and (self.features or self.panel):
            raise ValueError("'features' and 'panel' are for all variants. Remove them, or remove 'columns'")
        if not (self.has_features or self.columns):
            raise ValueError(
                "'columns' is missing or empty. List at least one, or set 'kind' to image or volume"
            )
        if self.axes and len(set(self.axes)) < len(self.axes):
            raise ValueError("list each of the axes once")
        if self.frozen and not (self.pretrained and self.augment):
            raise ValueError("'pretrained' and 'augment' are for 'frozen: false'. Set that, or remove them")
        if not self.frozen and (len(self.axes or ()) > 1 or self.pooling == "max"):
            raise ValueError(
                "with 'frozen: false' a volume is one block. Remove 'pooling', and list one axis"
            )
        require_distinct(self.columns)
        return self

    @property
    def is_image(self) -> bool:
        """Whether it is an image or a volume, whose values are an encoder's features."""
        return self.kind in ("image", "volume")

    @property
    def has_features(self) -> bool:
        """Whether its values are features, of an encoder or of hashed genotypes, and not named columns."""
        return self.is_image or self.features is not None

    @property
    def width(self) -> int:
        """How many values a subject has: a table's columns, or a frozen encoder's features.

        With an encoder that is trained, they are a digest of the image and its noise level.
        """
        if not self.frozen:
            return 2
        if self.encoder is None or self.stage is None:
            return self.features or len(self.columns)
        return ENCODERS[self.encoder].features(self.stage)

    @property
    def levels(self) -> tuple[int, ...]:
        """Each column's number of category codes, with 0 for a number or a feature."""
        if self.has_features:
            return (0,) * self.width
        return tuple(column.levels for column in self.columns.values())
