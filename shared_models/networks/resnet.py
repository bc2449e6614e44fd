"""MONAI's ResNets as image encoders, laid out so that timm's pretrained weights fit them."""

from collections import OrderedDict
from pathlib import Path

import safetensors.torch
import torch
from monai.networks.nets.resnet import ResNet
from torch import Tensor, nn

from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.networks.transfer import sent
from fedquilt.shared_models.study.encoders import ENCODERS, STAGES, WIDTHS

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


def build_resnet(encoder: str, volumes: bool = False) -> ResNet:
    """Maps [images, 3, height, width] to [images, features]. Its stages are `layer1` to `layer4`.

    For `volumes` it takes [volumes, 1, slices, height, width].
    """
    architecture = ENCODERS[encoder]
    return ResNet(
        architecture.block,
        list(architecture.layers),
        list(WIDTHS),
        spatial_dims=3 if volumes else 2,
        n_input_channels=1 if volumes else 3,
        conv1_t_stride=2,
        bias_downsample=False,
        feed_forward=False,
    )


def pretrained_resnet(encoder: str, weights: Path) -> ResNet:
    """The encoder with the weights of a safetensors file, in evaluation mode. It draws no random number."""
    with torch.random.fork_rng(devices=[]):
        network = build_resnet(encoder)
    try:
        tensors = safetensors.torch.load_file(weights)
        network.load_state_dict({key: value for key, value in tensors.items() if not key.startswith("fc.")})
    except (OSError, RuntimeError, safetensors.SafetensorError) as error:
        raise UserError(
            f"{weights} does not hold weights for {encoder}. "
            f"Replace it with model.safetensors of {ENCODERS[encoder].repository}."
        ) from error
    return network.eval()


def up_to(network: ResNet, stage: int) -> ResNet:
    """Remove the later stages, so that the features are the means of this stage's maps."""
    for later in range(stage + 1, STAGES + 1):
        setattr(network, f"layer{later}", nn.Identity())
    return network


def trunk(network: ResNet, stage: int) -> nn.Sequential:
    """The layers up to a stage, under their own names. It gives that stage's maps, before any pooling."""
    names = ["conv1", "bn1", "act", "maxpool", *(f"layer{number}" for number in range(1, stage + 1))]
    return nn.Sequential(OrderedDict((name, getattr(network, name)) for name in names))


def normalised(pixels: Tensor) -> Tensor:
    """Grey or colour [images, channels, height, width] in [0, 1], as the pretrained weights expect it."""
    if pixels.dim() == 5:  # a volume keeps its one channel
        return (pixels - IMAGENET_MEAN[1]) / IMAGENET_DEVIATION[1]
    constants = torch.tensor([IMAGENET_MEAN, IMAGENET_DEVIATION], dtype=pixels.dtype)
    mean, deviation = sent(constants, pixels.device)[..., None, None]
    return (pixels - mean) / deviation
