"""The study's sections on the network, training, federation and sites. `presets` fills in the rest."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fedquilt.shared_models.study.own import built_in_or_own
from fedquilt.shared_models.study.section import Name, Positive, Section

MOST_EPSILON = 10_000
MOST_NUMBERS_PER_MODALITY = 16_384

Rate = Annotated[float, Field(ge=0, lt=1)]
Weight = Annotated[float, Field(ge=0)]


class ModelSettings(Section):
    name: Annotated[str, *built_in_or_own("cerd", "imdr", "linear", "mlp")]
    preset: Literal["auto", "paper"]
    direct: bool
    bins: Annotated[int, Field(ge=0, le=64)]
    tokenizer: Literal["dense", "chunks"]
    width: Annotated[int, Field(ge=2, le=1024)]
    tokens: Annotated[int, Field(ge=1, le=64)]
    heads: Annotated[int, Field(ge=1)]
    feed_forward: Annotated[int, Field(ge=1, le=8)]
    dropout: Rate
    modality_dropout: Rate
    reconstruction: Literal["generate", "static", "none"]
    reconstruction_weight: Weight
    stand_in: bool
    generator_layers: Annotated[int, Field(ge=1, le=8)]
    experts: Annotated[int, Field(ge=0, le=64)]
    top_k: Annotated[int, Field(ge=1)]
    decomposition: bool
    proxies: Annotated[int, Field(ge=0, le=256)]
    distributions: bool
    disentangle: bool
    distillation: Literal["self", "teacher", "none"]
    logit_loss: Literal["softened", "relations"]
    temperature: Positive
    information_weight: Weight
    proxy_weight: Weight

    @property
    def stages(self) -> int:
        """How many times the core is trained. A later stage has the one before as its teacher."""
        return 2 if self.name == "imdr" and self.distillation == "teacher" else 1

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"make width ({self.width}) a multiple of heads ({self.heads})")
        if self.width * self.tokens > MOST_NUMBERS_PER_MODALITY:
            raise ValueError(f"make width times tokens no more than {MOST_NUMBERS_PER_MODALITY}")
        if 0 < self.experts < self.top_k:
            raise ValueError(f"make top_k ({self.top_k}) no more than experts ({self.experts})")
        if self.name == "linear" and not self.direct:
            raise ValueError("the linear network is the direct path. Remove 'direct: false'")
        if self.stand_in and not self.direct:
            raise ValueError("'stand_in' stands in for the direct path. Remove it, or set 'direct: true'")
        return self


class Training(Section):
    rounds: Annotated[int, Field(ge=1, le=100_000)]
    local_steps: Annotated[int, Field(ge=1, le=100_000)]
    batch_size: Annotated[int, Field(ge=1)]
    optimiser: Literal["rmsprop", "adam"]
    learning_rate: Positive
    weight_decay: Weight
    averaging: Rate
    patience: Annotated[int, Field(ge=0)]
    warmup_rounds: Annotated[int, Field(ge=0)]
    device: Literal["auto", "gpu", "cpu"] = "auto"


class Federation(Section):
    aggregation: Annotated[str, *built_in_or_own("component", "fedavg")] = "component"
    optimiser: Literal["sgd", "adam"] = "sgd"
    learning_rate: Positive
    momentum: Rate
    proximal: Weight = 0.0
    quorum: Annotated[float, Field(gt=0, le=1)] = 0.5  # the share of the sites that a round needs
    deadline: Annotated[float, Field(gt=0, le=86_400)] = 600.0  # seconds that a round waits


class Privacy(Section):
    epsilon: Annotated[float, Field(gt=0, le=MOST_EPSILON)]
    delta: Annotated[float, Field(ge=1e-12, le=1e-3)] = 1e-5
    sample_rate: Annotated[float, Field(ge=1e-4, le=1)] = 0.5
    clip: Annotated[float, Field(ge=1e-3, le=1e6)] | None = None  # None is set from the declared columns
    pace: Positive = 1.0  # a factor on the coordinator's step sizes


class CalibrationSettings(Section):
    """What is fitted on the validation subjects once training ends."""

    method: Literal["affine", "none"] = "none"  # `presets` turns it on
    sensitivity: Annotated[float, Field(gt=0, lt=1)] | None = None  # a target, for the second of two classes

    @property
    def wanted(self) -> bool:
        return self.method != "none" or self.sensitivity is not None


class Split(Section):
    """Which hash bucket of the patients is the test set, where `subjects.csv` does not say."""

    folds: Annotated[int, Field(ge=2, le=100)] = 5
    fold: Annotated[int, Field(ge=0)] = 0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.fold >= self.folds:
            raise ValueError(f"make fold a number from 0 to {self.folds - 1}")
        return self


class SiteTerms(Section):
    """The terms on which one site takes part. A site that the study does not list gets the defaults."""

    modalities: tuple[Name, ...] | None = None
    role: Literal["train", "test"] = "train"
    epsilon: Annotated[float, Field(gt=0, le=MOST_EPSILON)] | None = None
    patients: Annotated[int, Field(ge=1)] | None = None  # a public figure, in place of a noised count
