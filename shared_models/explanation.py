"""One subject's explanation, as plain results that a page is drawn from."""

from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True)
class Picture:
    """What the encoder saw of an image or a volume, as PNG files."""

    plain: bytes
    heated: bytes | None  # under its Grad-CAM map; None where no place supports the class


@dataclass(frozen=True)
class Explanation:
    """`table` and `evidence` are the subject's rows of a prediction. The rest is for the class `label`."""

    subject: str
    label: str
    table: pd.DataFrame
    evidence: pd.DataFrame
    waterfall: pd.DataFrame  # source, status, logit, and the probability once that source is added
    columns: pd.DataFrame  # modality, column, value, unit, status and logit, from the weightiest down
    modalities: pd.DataFrame  # modality, and status: measured, reconstructed, absent, withheld or ignored
    pictures: dict[str, Picture]  # by modality
    notes: tuple[str, ...]
