"""Where a site computes, and its data as tensors there."""

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

import numpy as np
import torch

from fedquilt.client.data.cohort import Cohort
from fedquilt.shared_models.inputs import Scaling
from fedquilt.shared_models.networks.contract import Batch, Images
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.networks.routing import is_large
from fedquilt.shared_models.study import Protocol

# A smaller network runs faster on one thread, and then gives the same bits on any number of cores.
THREADS_FROM = 1_000_000
NUMBERS_AT_ONCE = 3 * 2**17
MOST_SUBJECTS_AT_ONCE, MOST_WITHOUT_GRADIENTS = 512, 2048
PIXELS_AT_ONCE = 2**20
IMDR_ROOM = 3  # it keeps far fewer numbers per token than CERD
GPU_ROOM = 4


def wants_gpu(protocol: Protocol) -> bool:
    """`auto` leaves a small network on the CPU, which finishes its step before a GPU has been told it."""
    if protocol.training.device != "auto":
        return protocol.training.device == "gpu"
    return bool(protocol.end_to_end) or (protocol.model.name != "linear" and is_large(protocol.model))


def devices(protocol: Protocol) -> list[torch.device]:
    """Those on this machine that the study's sites may use."""
    count = torch.cuda.device_count() if wants_gpu(protocol) and torch.cuda.is_available() else 0
    return [torch.device("cuda", index) for index in range(count)] or [torch.device("cpu")]


def choose_device(protocol: Protocol, place: int = 0) -> torch.device:
    """Sites that share a machine take its GPUs in turn, by their place among those sites."""
    usable = devices(protocol)
    return usable[place % len(usable)]


def mixes_precision(network: Network, protocol: Protocol) -> bool:
    """Whether local steps take a large core's products in bfloat16, as some CPUs do four times as fast.

    A private step never does: with rounding that coarse, one patient could change another's gradient.
    """
    return (
        network.flat.is_cpu
        and network.flat.dtype == torch.float32
        and is_large(protocol.model)
        and cpu_has_bfloat16()
    )


def cpu_has_bfloat16() -> bool:
    native = torch.cpu.get_capabilities().get("avx512_bf16", False)
    return bool(native and torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled)


@contextmanager
def threads_for(network: Network) -> Iterator[None]:
    """Also has a GPU's convolutions give the same bits each time, and in full float32."""
    before = torch.get_num_threads()
    torch.set_num_threads(before if network.components.size >= THREADS_FROM else 1)
    exact = torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
    try:
        with exact if network.flat.is_cuda else nullcontext():
            yield
    finally:
        torch.set_num_threads(before)


def subjects_at_once(protocol: Protocol, limit: int = MOST_SUBJECTS_AT_ONCE) -> int:
    """As many as a network can take in little memory."""
    settings, room = protocol.model, 1 if choose_device(protocol).type == "cpu" else GPU_ROOM
    numbers = NUMBERS_AT_ONCE * room * (IMDR_ROOM if settings.name == "imdr" else 1)
    most = max(numbers // (len(protocol.modalities) * settings.tokens * max(settings.width, 32)), 16)
    most = min(most, limit)
    pixels = sum((m.size or 0) ** 2 * (m.slices or 1) for m in protocol.modalities.values() if not m.frozen)
    return min(most, max(PIXELS_AT_ONCE * room // pixels, 1)) if pixels else most


def chunks(subjects: int, protocol: Protocol) -> Iterator[slice]:
    size = subjects_at_once(protocol, MOST_WITHOUT_GRADIENTS)
    return (slice(start, start + size) for start in range(0, subjects, size))


def in_chunks(batch: Batch, protocol: Protocol) -> Iterator[Batch]:
    return prefetched(batch.take(chunk) for chunk in chunks(len(batch), protocol))


def prefetched(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Each batch with its images in memory. The next is read while one is in use."""
    with ThreadPoolExecutor(1) as pool:
        waiting = None
        for batch in batches:
            if not batch.images:
                yield batch
                continue
            ready, waiting = waiting, pool.submit(batch.loaded)
            if ready:
                yield ready.result()
        if waiting:
            yield waiting.result()


def to_batch(cohort: Cohort, protocol: Protocol, scalings: Mapping[str, Scaling]) -> Batch:
    """Scale a cohort. A modality that has no scaling was never trained, and counts as missing."""
    usable = np.array([name in scalings and name in cohort.values for name in protocol.modalities])
    present = cohort.present & usable

    def scaled(tables: Mapping[str, np.ndarray]) -> dict[int, torch.Tensor]:
        return {
            index: torch.from_numpy(scalings[name].apply(modality, tables[name], present[:, index]))
            for index, (name, modality) in enumerate(protocol.modalities.items())
            if usable[index] and name in tables
        }

    values, labels = scaled(cohort.values), torch.tensor(cohort.roster.labels, dtype=torch.long)
    in_order = tuple(values.get(index) for index in range(len(usable)))
    images = {
        index: _images(cohort, protocol, name, present[:, index])
        for index, (name, modality) in enumerate(protocol.modalities.items())
        if not modality.frozen and present[:, index].any()
    }
    refused = torch.tensor(cohort.roster.refused) if cohort.roster.refused.any() else None
    noised = scaled(cohort.noised)
    return Batch(in_order, torch.from_numpy(present), labels, noised=noised, images=images, refused=refused)


def _images(cohort: Cohort, protocol: Protocol, name: str, present: np.ndarray) -> Images:
    from fedquilt.client.images.streaming import PixelReader  # needs the imaging extra

    noise = cohort.values[name][:, 1]
    reader = PixelReader(protocol.modalities[name], cohort.paths[name], noise, protocol.privacy is not None)
    return Images(torch.from_numpy(np.where(present, np.arange(len(cohort)), -1)), reader)
