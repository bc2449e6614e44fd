"""A user's ordinary `torch.nn.Module` as a core. Layers hold its parameters, and lend them to each call."""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from fedquilt.shared_models.errors import UserError, listing
from fedquilt.shared_models.inputs import Shape
from fedquilt.shared_models.networks.contract import SHARED, Batch, Core, Output, component
from fedquilt.shared_models.networks.layers import Layer, Linear
from fedquilt.shared_models.networks.rows import Rows
from fedquilt.shared_models.networks.tokenizers import drop_modalities, with_noise
from fedquilt.shared_models.study import Protocol
from fedquilt.shared_models.study.own import Own

Fresh = Callable[[int], Mapping[str, Tensor]]  # from a seed to the module's first parameters, by path


class _Held(Layer):
    """Any one parameter. A private step cannot tell the patients' parts of its gradient apart."""

    def __init__(self, name: str, path: str, parameter: Tensor, fresh: Fresh) -> None:
        super().__init__(name, tuple(parameter.shape), bound=0.0)
        self._path, self._fresh = path, fresh

    def lent(self) -> dict[str, Tensor]:
        return {self._path: self.weight[0]}

    def initialise(self, generator: torch.Generator) -> None:
        _start(self.lent(), self._fresh(generator.initial_seed()))


class _Clipped(Linear):
    """Does the work of one `nn.Linear`, in a way that a private step can clip."""

    def __init__(self, name: str, path: str, linear: nn.Linear, fresh: Fresh) -> None:
        super().__init__(name, linear.in_features, linear.out_features, linear.bias is not None)
        self._path, self._fresh = path, fresh

    def lent(self) -> dict[str, Tensor]:
        bias = {} if self.bias is None else {f"{self._path}.bias": self.bias[0, 0]}
        return {f"{self._path}.weight": self.weight[0].T} | bias

    def initialise(self, generator: torch.Generator) -> None:
        _start(self.lent(), self._fresh(generator.initial_seed()))


class OwnCore(Core):
    def __init__(self, own: Own, shapes: Mapping[str, Shape], protocol: Protocol) -> None:
        super().__init__()
        self._label, self._classes, self._dropout = (
            own.label,
            len(protocol.classes),
            protocol.model.modality_dropout,
        )
        self.inputs = {name: shape.inputs for name, shape in shapes.items()}
        self._build = own.supplied("network")
        # What is not trained, such as a random buffer, is the same in every build since the seed is.
        module = self._module(seed=0)
        self._kept = (module,)  # in a tuple, so that its parameters are not taken for this core's
        self._rows: Rows | None = None
        fresh = functools.lru_cache(1)(lambda seed: dict(self._module(seed).named_parameters()))
        trained = {path: part for path, part in module.named_parameters() if part.requires_grad}
        if not trained:
            raise UserError(
                f"{own.label} has no parameter to train. Keep layers in an nn.ModuleDict, not a dict."
            )
        self._layers: list[_Held | _Clipped] = (
            list(self._clipped(module, set(trained), fresh))
            if protocol.privacy
            else [_Held(self._component(path), path, part, fresh) for path, part in trained.items()]
        )
        self.held = nn.ModuleList(self._layers)

    def forward(self, batch: Batch, rows: Rows) -> Output:
        visible, like = drop_modalities(batch.present, self._dropout, rows), self._layers[0].weight
        present = dict(zip(self.inputs, visible.T, strict=True))
        values = {
            name: like.new_zeros(len(batch), width) if table is None else table * present[name][:, None]
            for (name, width), table in zip(self.inputs.items(), with_noise(batch, rows).values, strict=True)
        }
        module, self._rows = self._kept[0].to(like).train(rows.training), rows
        lent = {path: part for layer in self._layers for path, part in layer.lent().items()}
        seed = 0 if rows.draws is None else int.from_bytes(rows.draws.bytes((8,)).tolist())
        with _seeded(seed, like.device):
            result = functional_call(module, lent, (values, present))
        self._rows = None
        return self._output(result, visible)

    def _module(self, seed: int) -> nn.Module:
        if isinstance(self._build, nn.Module):
            raise UserError(f"Give the class itself, as network={self._label}, and not an instance of it.")
        with _seeded(seed, torch.device("cpu")):
            module = self._build(dict(self.inputs), self._classes)
        if not isinstance(module, nn.Module):
            raise UserError(f"{self._label}(inputs, classes) must give a torch.nn.Module.")
        return module

    def _component(self, path: str) -> str:
        """What a module keeps in a dictionary under a modality's name is trained by that modality's sites."""
        parent: Any = self._kept[0]
        for key in path.split("."):
            if isinstance(parent, nn.ModuleDict | nn.ParameterDict) and key in self.inputs:
                return component("tokenizer", key)
            parent = getattr(parent, key)
        return SHARED

    def _clipped(self, module: nn.Module, trained: set[str], fresh: Fresh) -> Iterator[_Clipped]:
        for path, part in module.named_modules():
            own = {f"{path}.{key}" for key, _ in part.named_parameters(recurse=False)}
            if type(part) is nn.Linear and own <= trained:
                layer = _Clipped(self._component(path), path, part, fresh)
                vars(part)["forward"] = functools.partial(self._through, layer, path)
                trained -= own
                yield layer
        if trained:
            raise UserError(
                f"{self._label} cannot be trained privately, since only nn.Linear's gradients can be clipped "
                f"per patient, and it also has {listing(sorted(trained))}. Remove those (a norm can take "
                "elementwise_affine=False), or remove 'privacy'."
            )

    def _through(self, layer: _Clipped, path: str, values: Tensor) -> Tensor:
        assert self._rows is not None
        if values.dim() < 2 or len(values) != len(self._rows.subjects):
            raise UserError(
                f"{self._label} cannot be trained privately, since '{path}' is given {list(values.shape)}, "
                "and not a row for each subject. Keep them all on the first axis: mask, and do not select."
            )
        return layer(values, self._rows).clone()  # the step needs the original, whatever is done in place

    def _output(self, result: Any, visible: Tensor) -> Output:
        scores, penalty = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
        parts, shape = scores if isinstance(scores, dict) else {SHARED: scores}, (len(visible), self._classes)
        if not (
            parts
            and parts.keys() <= {*self.inputs, SHARED}
            and all(getattr(part, "shape", None) == shape for part in parts.values())
            and (penalty is None or getattr(penalty, "shape", None) == shape[:1])
        ):
            raise UserError(
                f"{self._label}.forward must return logits of shape [subjects, {self._classes}], or a "
                f"dict of them with keys among {listing([*self.inputs, SHARED])}. "
                "A loss of shape [subjects] may follow."
            )
        nothing = torch.zeros_like(next(iter(parts.values())))
        evidence = torch.stack([parts.get(name, nothing) for name in self.inputs], 1) * visible[..., None]
        logits = parts.get(SHARED, nothing) + evidence.sum(1)
        return Output(logits, evidence, 0.0 if penalty is None else penalty, visible=visible)

    @property
    def untrained(self) -> dict[str, Tensor]:
        """A copy of the module's buffers, which are neither federated nor saved."""
        return {path: buffer.clone() for path, buffer in self._kept[0].named_buffers()}


@torch.no_grad()
def _start(lent: Mapping[str, Tensor], first: Mapping[str, Tensor]) -> None:
    for path, part in lent.items():
        part.copy_(first[path])


@contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Ordinary modules draw from torch's global generators. The caller's are left as they were."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield
