"""Small random changes to images and volumes in training. Nothing is mirrored, since a side can be a sign."""

import torch
from torch import Tensor
from torch.nn import functional

from fedquilt.shared_models.networks.rows import Draws

WARP = 0.1  # the most that each entry of the affine map changes: turning, zooming, shearing and shifting
CONTRAST, BRIGHTNESS = 0.1, 0.05


def augmented(pixels: Tensor, draws: Draws) -> Tensor:
    """[images, channels, (slices,) height, width] in [0, 1], each changed by numbers of its own."""
    images, axes = len(pixels), pixels.dim() - 2

    def uniform(*shape: int) -> Tensor:
        return draws.bytes((images, *shape)).to(pixels) / 127.5 - 1

    unmoved = torch.eye(axes, axes + 1, dtype=pixels.dtype, device=pixels.device)
    warp = unmoved + WARP * uniform(axes, axes + 1)
    grid = functional.affine_grid(warp, list(pixels.shape), align_corners=False)
    moved = functional.grid_sample(pixels, grid, padding_mode="border", align_corners=False)
    each = [1] * (axes + 1)
    return (moved * (1 + CONTRAST * uniform(*each)) + BRIGHTNESS * uniform(*each)).clamp(0, 1)
