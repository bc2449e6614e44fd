"""The plain results that pages are drawn from. A figure that is suppressed, undefined or unknown is None.

Everything here is numbers, text, tuples and dicts, so it is also the form of `figures.json`.
"""

from dataclasses import dataclass, field
from typing import Literal

FIGURES = ("auc", "accuracy", "macro_f1", "brier", "ece", "sensitivity", "specificity")

Interval = tuple[float, float]  # 95%: its low and high end


@dataclass(frozen=True)
class Curve:
    """At most about a hundred points, in the order in which they are joined."""

    x: tuple[float, ...]  # [points]
    y: tuple[float, ...]  # [points]


@dataclass(frozen=True)
class Reliability:
    """A calibration curve: a point for each tenth of probability that holds subjects."""

    predicted: tuple[float, ...]  # [points]: the mean probability
    observed: tuple[float, ...]  # [points]: the share of the subjects that are of the class
    subjects: tuple[int, ...]  # [points]


@dataclass(frozen=True)
class ClassPerformance:
    """One class against the rest."""

    subjects: int | None = None  # of this class
    auc: float | None = None
    average_precision: float | None = None
    sensitivity: float | None = None
    specificity: float | None = None
    intervals: dict[str, Interval] = field(default_factory=dict)  # by the figure's name, where there is one
    roc: Curve | None = None  # x: 1 - specificity, y: sensitivity
    precision_recall: Curve | None = None  # x: recall, y: precision
    calibration: Reliability | None = None


@dataclass(frozen=True)
class Performance:
    """How a model does on a group of subjects.

    With two classes, sensitivity and specificity are the second's. With more, they are means over classes.
    """

    subjects: int | None = None
    auc: float | None = None
    accuracy: float | None = None
    macro_f1: float | None = None
    brier: float | None = None
    ece: float | None = None
    sensitivity: float | None = None
    specificity: float | None = None
    intervals: dict[str, Interval] = field(default_factory=dict)  # by the figure's name, where there is one
    classes: dict[str, ClassPerformance] = field(default_factory=dict)  # in the study's order, or empty
    confusion: tuple[tuple[int, ...], ...] | None = None  # [true class, predicted class]
    estimated: bool = False  # from sums that a site smoothed or noised, and so not exact


@dataclass(frozen=True)
class Combination:
    """The subjects that have just these modalities. None gathers those of rare or suppressed combinations."""

    modalities: tuple[str, ...] | None
    performance: Performance


@dataclass(frozen=True)
class Coverage:
    """One modality at one site. The counts share out its training subjects, or a test site's test subjects.

    `status` is `measured` where some have it, and `absent` where none has. `policy` and `terms` say that the
    site's own policy, or the study's terms for it, withhold it from all. `consent` says that none has it and
    some patients withhold it. `unknown` says that it is allowed, and its count is suppressed or private.
    """

    status: Literal["measured", "absent", "policy", "terms", "consent", "unknown"]
    subjects: int | None = None
    measured: int | None = None
    absent: int | None = None
    withheld: int | None = None  # by whichever of policy, terms and patients' consent


@dataclass(frozen=True)
class Evidence:
    """How far one source moves the test subjects' logits (CERD's Figure 2).

    `size` is the mean, over those subjects, of the source's largest logit less its smallest. With two
    classes, that is its absolute log-odds.
    """

    source: str  # a modality, or "shared"
    status: Literal["measured", "reconstructed", ""]  # empty for "shared"
    subjects: int
    size: float


@dataclass(frozen=True)
class Step:
    """One round of a learning curve."""

    round: int
    stage: str
    loss: float | None
    validation_loss: float | None


@dataclass(frozen=True)
class RunFigures:
    """A run's figures, on its test subjects. What is not known of a run is empty."""

    classes: tuple[str, ...]
    modalities: tuple[str, ...]
    # From every subject's prediction, from the sums that the sites released, or from noised sums.
    basis: Literal["exact", "released", "noised"]
    overall: Performance
    sites: dict[str, Performance]
    threshold: float | None = None  # the second of two classes is predicted from this probability up
    combinations: tuple[Combination, ...] = ()  # the largest first
    coverage: dict[str, dict[str, Coverage]] = field(default_factory=dict)  # by site, then modality
    # By component, such as "generator/labs", "expert/0" or "proxy/labs/1", then by each site that trained it:
    # its mean weight in a round, in subjects. In a private study: the patients of each site that may.
    trained: dict[str, dict[str, float]] = field(default_factory=dict)
    evidence: tuple[Evidence, ...] = ()
    history: tuple[Step, ...] = ()
    # In a simulation with privacy or a smallest group, whose figures above are exact: a deployment's.
    released: "RunFigures | None" = None

    @property
    def outside_the_guarantee(self) -> bool:
        return self.released is not None and self.released.basis == "noised"


@dataclass(frozen=True)
class Validation:
    """A saved model's figures on a new labelled cohort."""

    classes: tuple[str, ...]
    basis: Literal["exact", "released", "noised"]
    overall: Performance
    subgroups: dict[str, dict[str, Performance]]  # by column, such as "site", then by its value
    combinations: tuple[Combination, ...] = ()  # the largest first
    threshold: float | None = None
    notes: tuple[str, ...] = ()
