"""The image encoders that a study may name. The list is fixed, so a study chooses no path or download."""

from dataclasses import dataclass
from typing import Literal

EncoderName = Literal["resnet18", "resnet50", "resnet101"]
STAGES = 4
WIDTHS = (64, 128, 256, 512)


@dataclass(frozen=True)
class Architecture:
    block: Literal["basic", "bottleneck"]
    layers: tuple[int, ...]
    repository: str  # of its pretrained weights, on the model hub
    checksum: str | None  # the SHA-256 of those weights, where it is known

    def features(self, stage: int) -> int:
        """How many channels a stage gives, counting stages from 1."""
        return WIDTHS[stage - 1] * (4 if self.block == "bottleneck" else 1)


ENCODERS = {
    "resnet18": Architecture(
        "basic",
        (2, 2, 2, 2),
        "timm/resnet18.a1_in1k",
        "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    ),
    "resnet50": Architecture(
        "bottleneck",
        (3, 4, 6, 3),
        "timm/resnet50.a1_in1k",
        "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
    ),
    "resnet101": Architecture("bottleneck", (3, 4, 23, 3), "timm/resnet101.a1_in1k", None),
}
