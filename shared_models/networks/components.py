"""Where each component's parameters lie in a network's flat vector."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedquilt.shared_models.networks.layers import Layer


@dataclass(frozen=True)
class Components:
    slices: dict[str, list[slice]]
    size: int

    @classmethod
    def of(cls, layers: Iterable[Layer]) -> Self:
        slices: dict[str, list[slice]] = {}
        start = 0
        for layer in layers:
            for parameter in layer.parameters():
                for name in layer.components:
                    end = start + parameter[0].numel()
                    parts = slices.setdefault(name, [])
                    joined = parts.pop().start if parts and parts[-1].stop == start else start
                    parts.append(slice(joined, end))
                    start = end
        return cls(slices, start)

    def split(self, flat: np.ndarray, names: Iterable[str]) -> dict[str, np.ndarray]:
        """The named components' values, each as one vector."""
        return {name: np.concatenate([flat[part] for part in self.slices[name]]) for name in names}

    def join(self, vectors: Mapping[str, np.ndarray]) -> np.ndarray:
        """The inverse of `split`, with zeros for the components left out."""
        flat = np.zeros(self.size, dtype=np.float32)
        for name, vector in vectors.items():
            start = 0
            for part in self.slices[name]:
                flat[part] = vector[start : (start := start + part.stop - part.start)]
        return flat

    def mask(self, names: Iterable[str]) -> np.ndarray:
        """True at the named components' parameters."""
        mask = np.zeros(self.size, dtype=bool)
        for name in names:
            for part in self.slices[name]:
                mask[part] = True
        return mask
