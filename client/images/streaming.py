"""Pixels for an encoder that is trained, read from their files a batch at a time."""

import logging
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedquilt.client.images.files import Unreadable
from fedquilt.client.images.views import noised, read_views
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.study import Modality

READERS = 4  # threads, each of which holds one image at its full size
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PixelReader:
    modality: Modality
    paths: np.ndarray  # by handle
    noise: np.ndarray  # by handle: the level α
    quiet: bool  # in a private study an error would tell of one patient, so a lost image is NaN

    def __call__(self, handles: list[int]) -> Tensor:
        # Decoding swaps the warning filters, and threads that overlap would leave them swapped.
        with warnings.catch_warnings(), ThreadPoolExecutor(READERS) as pool:
            return torch.from_numpy(np.stack(list(pool.map(self._read, handles))))

    def _read(self, handle: int) -> np.ndarray:
        path, size = self.paths[handle], self.modality.size or 0
        try:
            views = noised(read_views(path, self.modality), self.noise[handle])
        except (Unreadable, UserError) as error:
            message = f"{path} was sound when it was checked, and now {error}. Restore it, and run again."
            if not self.quiet:
                raise UserError(message) from error
            _log.warning("%s", message)
            views = np.full((self.modality.slices or 1, 1, size, size), np.nan, np.float32)
        return as_block(views, self.modality)


def as_block(views: np.ndarray, modality: Modality) -> np.ndarray:
    """One subject's views as [3, size, size], or for a volume as [1, slices, size, size]."""
    return views.swapaxes(0, 1) if modality.kind == "volume" else views[0].repeat(3 // views.shape[1], axis=0)
