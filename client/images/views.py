"""What an encoder sees of a subject: square pictures, with the paper's noise where it is asked for."""

import hashlib
import itertools
from pathlib import Path

import numpy as np
from PIL import Image

from fedquilt.client.images.decoding import read_image, read_volume
from fedquilt.shared_models.study import Modality


def read_views(path: Path, modality: Modality) -> np.ndarray:
    """Float32 [views, channels, size, size] in [0, 1]. An image is one view. A volume's go axis by axis."""
    assert modality.size is not None
    if modality.kind == "image":
        return np.array([[_resized(channel, modality.size) for channel in read_image(path)]])
    volume = read_volume(path)
    planes = (plane for axis in modality.axes or () for plane in _slices(volume, axis, modality))
    return np.array([[_resized(plane, modality.size)] for plane in planes])


def noised(views: np.ndarray, alpha: float) -> np.ndarray:
    """IMDR's noise: Gaussian with standard deviation α, clipped. The pixels seed it, so it repeats."""
    if not alpha:
        return views
    seed = int.from_bytes(hashlib.sha256(views.tobytes()).digest())
    noise = np.random.default_rng(seed).standard_normal(views.shape, np.float32)
    return (views + np.float32(alpha) * noise).clip(0, 1)


def _slices(volume: np.ndarray, axis: int, modality: Modality) -> list[np.ndarray]:
    """Cut an axis into equal slabs, and take each one's mean or middle. A thin volume repeats slices."""
    assert modality.slices is not None
    stack = np.moveaxis(volume, axis, 0)
    edges = np.arange(modality.slices + 1) * len(stack) // modality.slices
    slabs = (stack[start : max(stop, start + 1)] for start, stop in itertools.pairwise(edges))
    return [slab.mean(0) if modality.sampling == "mean" else slab[len(slab) // 2] for slab in slabs]


def _resized(plane: np.ndarray, size: int) -> np.ndarray:
    return np.asarray(Image.fromarray(plane).resize((size, size), Image.Resampling.BILINEAR))
