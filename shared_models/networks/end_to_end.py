"""A ResNet that is trained with the network, in 2D or 3D, as part of its modality's tokenizer."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.func import functional_call

from fedquilt.shared_models.networks.augmentation import augmented
from fedquilt.shared_models.networks.contract import Images, component
from fedquilt.shared_models.networks.layers import Block, normalise
from fedquilt.shared_models.networks.resnet import build_resnet, normalised, pretrained_resnet, trunk
from fedquilt.shared_models.networks.rows import Rows
from fedquilt.shared_models.networks.transfer import sent
from fedquilt.shared_models.networks.weights import find_weights
from fedquilt.shared_models.study import Protocol
from fedquilt.shared_models.study.encoders import ENCODERS

NORM_GROUPS = 32
# The step sizes of `auto` and of a private study suit a small network, and would wreck a ResNet. So its
# weights are stored divided by this, and move that much less, whether by a step or by noise.
PACE = 0.05


def has_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


class _FixedNorm(nn.Module):
    """Batch normalisation with its pretrained statistics folded into its gain and shift."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(channels)), nn.Parameter(torch.zeros(channels))

    def forward(self, maps: Tensor) -> Tensor:
        gain, shift = (part.to(maps.dtype)[:, None, None] for part in (self.weight, self.bias))
        return shift.addcmul(maps, gain)


class TrainedEncoder(Block):
    """All of its state is one vector of weights, so it travels in the same messages as any other layer."""

    def __init__(self, name: str, protocol: Protocol) -> None:
        modality = protocol.modalities[name]
        assert modality.encoder is not None and modality.stage is not None
        fixed = modality.pretrained and modality.kind == "image"
        with torch.device("meta"):
            layout = trunk(build_resnet(modality.encoder, modality.kind == "volume"), modality.stage)
            for path, module in list(layout.named_modules()):
                if isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d):
                    channels = module.num_features
                    norm = _FixedNorm(channels) if fixed else nn.GroupNorm(NORM_GROUPS, channels)
                    layout.set_submodule(path, norm)
        shapes = {key: parameter.shape for key, parameter in layout.named_parameters()}
        super().__init__(component("tokenizer", name), (sum(s.numel() for s in shapes.values()),), bound=0.0)
        self.modality, self.shapes, self._fixed = modality, shapes, fixed
        self.outputs = ENCODERS[modality.encoder].features(modality.stage)
        self.pace = 1.0 if protocol.model.preset == "paper" and not protocol.privacy else PACE
        self._layout = (layout,)  # in a tuple, so that its empty parameters are not taken for this layer's

    @torch.no_grad()
    def initialise(self, generator: torch.Generator) -> None:
        """Only the coordinator does this, so only it needs the pretrained weights."""
        given = self._pretrained() if self.modality.pretrained else {}
        for key, part in self._parts(self.weight).items():
            if part.dim() == 5 and given:  # inflated: a volume of equal slices responds as its image would
                kernel = given[key].sum(1, keepdim=True) if part.shape[1] == 1 else given[key]
                part.copy_(kernel[:, :, None] / part.shape[2])
            elif self._fixed:
                part.copy_(given[key])
            elif part.dim() > 1:
                nn.init.kaiming_normal_(part, mode="fan_out", nonlinearity="relu", generator=generator)
            else:
                part.fill_(key.endswith("weight"))
        self.weight.div_(self.pace)

    def maps(self, pixels: Tensor) -> Tensor:
        """The last stage's [images, channels, (slices,) height, width]."""
        return functional_call(self._layout[0], self._parts(self.weight * self.pace), normalised(pixels))

    def pooled(self, maps: Tensor) -> Tensor:
        return normalise(maps.to(self.weight.dtype).flatten(2).mean(2))

    def compute(self, values: Tensor) -> Tensor:
        """A GPU that has bfloat16 trains in it, which needs no loss scaling. Prediction never does."""
        mixed = torch.is_grad_enabled() and has_bfloat16(values.device)
        if mixed and values.dim() == 4:  # the layout that a GPU's matrix units read
            values = values.contiguous(memory_format=torch.channels_last)
        with torch.autocast(values.device.type, torch.bfloat16, enabled=mixed):
            maps = self.maps(values)
        return self.pooled(maps)

    def views(self, images: Images | None, rows: Rows) -> tuple[Tensor, ...]:
        """[subjects, features], with zeros for those that have no image.

        In training with `training_noise`, the features of freshly noised images follow.
        """
        count = 2 if rows.training and self.modality.training_noise else 1
        features = self.weight.new_zeros(count, len(rows.subjects), self.outputs)
        if images is None or not (held := images.handles >= 0).any():
            return features.unbind()
        pixels = sent(images.read(images.handles[held].tolist()), features.device).to(features.dtype)
        if rows.draws is not None and self.modality.augment:
            pixels = augmented(pixels, rows.draws)
        if count > 1:
            noised = pixels + self.modality.training_noise * rows.normal(pixels)
            pixels = torch.cat([pixels, noised.clamp(0, 1)])
        owners = replace(rows, subjects=rows.subjects[held].repeat(count), counts=(len(pixels),))
        places = sent(held.nonzero()[:, 0], features.device)
        return features.index_copy(1, places, self(pixels, owners).unflatten(0, (count, -1))).unbind()

    def _parts(self, weight: Tensor) -> dict[str, Tensor]:
        parts = weight[0].split([shape.numel() for shape in self.shapes.values()])
        return {key: part.view(shape) for (key, shape), part in zip(self.shapes.items(), parts, strict=True)}

    def _pretrained(self) -> dict[str, Tensor]:
        encoder = self.modality.encoder
        assert encoder is not None
        network = pretrained_resnet(encoder, find_weights(encoder, self.modality.checksum)[0])
        given = dict(network.state_dict())
        for path, norm in network.named_modules():
            if isinstance(norm, nn.BatchNorm2d):
                gain = norm.weight / (given[f"{path}.running_var"] + norm.eps).sqrt()
                shift = norm.bias - given[f"{path}.running_mean"] * gain
                given |= {f"{path}.weight": gain, f"{path}.bias": shift}
        return given
