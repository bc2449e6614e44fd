"""A frozen encoder. One subject is encoded alone on one CPU thread, so nothing else can change its bits."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

from fedquilt.shared_models.networks.resnet import normalised, pretrained_resnet, trunk, up_to
from fedquilt.shared_models.study import Modality

PIXELS_AT_ONCE = 2**18
WAITING_PER_THREAD = 2

Tag = TypeVar("Tag")


def _batches(views: np.ndarray) -> Iterator[torch.Tensor]:
    parts = torch.from_numpy(views).split(max(PIXELS_AT_ONCE // views[0, 0].size, 1))
    return (normalised(part).contiguous(memory_format=torch.channels_last) for part in parts)


class FrozenEncoder:
    def __init__(self, modality: Modality, weights: Path) -> None:
        assert modality.encoder is not None and modality.stage is not None
        self._modality = modality
        self.network = up_to(pretrained_resnet(modality.encoder, weights), modality.stage)
        self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def features(self, views: np.ndarray) -> np.ndarray:
        """From [views, channels, size, size] to [features]. A volume's slices are pooled."""
        with torch.inference_mode():
            each = torch.cat([self.network(batch) for batch in _batches(views)]).numpy()
        return each.max(0) if self._modality.pooling == "max" else each.mean(0)

    @torch.no_grad()
    def maps(self, views: np.ndarray) -> torch.Tensor:
        """[views, features, height, width]: what `features` pools."""
        assert self._modality.stage is not None
        layers = trunk(self.network, self._modality.stage)
        return torch.cat([layers(batch) for batch in _batches(views)])

    def stream(self, subjects: Iterable[tuple[Tag, np.ndarray]]) -> Iterator[tuple[Tag, np.ndarray]]:
        """Each subject's features, in order. A subject per thread is encoded, and only a few are held."""
        threads = torch.get_num_threads()
        waiting: deque[tuple[Tag, Future[np.ndarray]]] = deque()
        try:
            with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
                for tag, views in subjects:
                    waiting.append((tag, pool.submit(self.features, views)))
                    if len(waiting) > WAITING_PER_THREAD * threads:
                        oldest, result = waiting.popleft()
                        yield oldest, result.result()
                yield from ((tag, result.result()) for tag, result in waiting)
        finally:
            torch.set_num_threads(threads)
