"""Your own network and aggregation rule, for `simulate`, `compare` and `sweep`. See docs/extending.md."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from fedquilt.server.own_rule import Updates

__all__ = ["Logits", "Network", "Updates"]

Logits = Tensor | dict[str, Tensor]


class Network(nn.Module, ABC):
    """The contract, which any `nn.Module` may meet. Subclassing this only lets a type checker hold you to it.

    It is built as `YourNetwork(inputs, classes)`: the number of inputs by modality, and of classes.
    """

    @abstractmethod
    def forward(
        self, values: dict[str, Tensor], present: dict[str, Tensor]
    ) -> Logits | tuple[Logits, Tensor]:
        """By modality, `values` is [subjects, inputs], with zeros where `present`, bool [subjects], is false.

        Return [subjects, classes] logits, or a dict of parts that add up to them, by modality or `shared`.
        A modality's part is its evidence, and counts only where it is present. A loss per subject may follow,
        to be added to the cross-entropy.
        """
