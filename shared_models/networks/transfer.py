"""Moving a tensor to a GPU without making the host wait."""

import torch
from torch import Tensor


def sent(values: Tensor, device: torch.device) -> Tensor:
    """A plain copy waits for all of the GPU's earlier work. One from pinned memory joins the queue."""
    if values.device == device:
        return values
    if device.type == "cuda" and values.is_cpu:
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)
