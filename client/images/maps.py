"""Grad-CAM (Selvaraju et al., 2017): where in an image a model finds support for a class."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedquilt.client.compute import threads_for, to_batch
from fedquilt.client.data.cohort import Cohort
from fedquilt.client.images.encoder import FrozenEncoder
from fedquilt.client.images.files import Unreadable
from fedquilt.client.images.streaming import as_block
from fedquilt.client.images.views import read_views
from fedquilt.client.prediction import fitted_network
from fedquilt.shared_models.errors import UserError
from fedquilt.shared_models.inputs import INPUT_LIMIT, SQUASH_LIMIT, Scaling
from fedquilt.shared_models.networks.rows import Rows
from fedquilt.shared_models.networks.weights import find_weights
from fedquilt.shared_models.saved_model import Model


@dataclass(frozen=True)
class Map:
    views: np.ndarray  # [views, channels, size, size] in [0, 1]: what the encoder saw
    heat: np.ndarray  # [views, size, size]: 1 at the most support, or 0 everywhere if there is none
    logit: float  # of the class, centred over the classes as in a prediction


class Mapper:
    """The gradient runs through the whole model: the scaling, the direct path and the core."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._network = fitted_network(model)
        self._frozen: dict[str, FrozenEncoder] = {}

    def maps(self, cohort: Cohort, subject: int, label: int) -> dict[str, Map]:
        """For a row of the cohort and a class's index: a map of each image that the model may use."""
        study, fit, network = self._model.study, self._model.fit, self._network
        one = cohort.take(slice(subject, subject + 1))
        one = replace(one, present=one.present & ~one.roster.withheld)
        batch = to_batch(one, study, fit.scalings).to(network.flat.device)
        values, views, activations = list(batch.values), {}, {}
        with threads_for(network), torch.enable_grad():
            for index, (name, modality) in enumerate(study.modalities.items()):
                if modality.is_image and batch.present[0, index]:
                    views[name] = self._read(name, one)
                    activations[name], values[index] = self._encode(name, index, views[name])
            if not views:
                return {}
            batch = replace(batch, values=tuple(values), images={})
            logits = network(batch, Rows.of(batch.present), fit.blend.tolist()).logits[0]
            logit = logits[label] - logits.mean()
            gradients = torch.autograd.grad(logit, list(activations.values()))
        return {
            name: Map(views[name], _heat(activations[name], gradient, views[name]), logit.item())
            for name, gradient in zip(activations, gradients, strict=True)
        }

    def _read(self, name: str, one: Cohort) -> np.ndarray:
        path = one.paths[name][0]
        try:
            return read_views(path, self._model.study.modalities[name])
        except Unreadable as error:
            raise UserError(f"{path} {error}. Export it again.") from error

    def _encode(self, name: str, index: int, views: np.ndarray) -> tuple[Tensor, Tensor]:
        """The last stage's activations, and the network's [1, inputs] as a function of them."""
        modality, device = self._model.study.modalities[name], self._network.flat.device
        if not modality.frozen:
            trained = self._network.encoders[index]
            with torch.no_grad():
                activations = trained.maps(torch.from_numpy(as_block(views, modality))[None].to(device))
            return activations, trained.pooled(activations.requires_grad_())
        if name not in self._frozen:
            assert modality.encoder is not None
            self._frozen[name] = FrozenEncoder(modality, find_weights(modality.encoder, modality.checksum)[0])
        activations = self._frozen[name].maps(views).requires_grad_()
        each = activations.mean((2, 3))
        features = each.amax(0) if modality.pooling == "max" else each.mean(0)
        return activations, _scaled(features, self._model.fit.scalings[name])[None].to(device)


def _scaled(features: Tensor, scaling: Scaling) -> Tensor:
    """`Scaling.apply` for one image's features, in a form that has a gradient."""
    centre, spread, mean, gain = map(
        torch.tensor, (scaling.centre, scaling.spread, scaling.mean, scaling.gain)
    )
    unit = functional.normalize(features.double(), dim=0) * len(features) ** 0.5
    squashed = ((unit - centre) / spread).asinh().clamp(-SQUASH_LIMIT, SQUASH_LIMIT)
    return ((squashed - mean) * gain).clamp(-INPUT_LIMIT, INPUT_LIMIT).float()


@torch.no_grad()
def _heat(activations: Tensor, gradient: Tensor, views: np.ndarray) -> np.ndarray:
    """Each channel's activations, weighted by its mean gradient and added up, at the size of the views."""
    weights = gradient.mean(tuple(range(2, gradient.dim())), keepdim=True)
    coarse = (weights * activations).sum(1, keepdim=True).relu()
    if coarse.dim() == 5:
        heat = functional.interpolate(coarse, (len(views), *views.shape[2:]), mode="trilinear")[0, 0]
    else:
        heat = functional.interpolate(coarse, views.shape[2:], mode="bilinear")[:, 0]
    return (heat / (heat.max() or 1)).numpy(force=True)
