"""Images a second in training an encoder on a GPU, with and without mixed precision and prefetching.

python benchmarks/encoders.py [--steps 12]

The images are synthetic: JPEG files of 512 × 512, and volumes of 32 × 112 × 112.
"""

import argparse
import itertools
import tempfile
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image

from fedquilt.client import training
from fedquilt.client.compute import choose_device, threads_for
from fedquilt.client.images.streaming import PixelReader
from fedquilt.shared_models.networks import end_to_end
from fedquilt.shared_models.networks.contract import Batch, Images
from fedquilt.shared_models.networks.network import Network
from fedquilt.shared_models.networks.rows import Draws
from fedquilt.shared_models.study import parse_study
from steps import clock

FILES = 64
CASES = [
    ("image", "resnet18", 16),
    ("image", "resnet50", 64),
    ("volume", "resnet18", 16),
    ("volume", "resnet50", 16),
]


def write_files(folder: Path, kind: str) -> np.ndarray:
    rng = np.random.default_rng(0)
    paths = [folder / f"{number}.{'jpg' if kind == 'image' else 'npy'}" for number in range(FILES)]
    for path in paths:
        if kind == "image":
            Image.fromarray(rng.integers(256, size=(64, 64, 3), dtype=np.uint8)).resize((512, 512)).save(path)
        else:
            np.save(path, rng.integers(256, size=(32, 112, 112), dtype=np.uint8))
    return np.array(paths)


def rates(paths: np.ndarray, kind: str, encoder: str, size: int, steps: int) -> dict[str, float]:
    modality = {"kind": kind, "encoder": encoder, "frozen": False, "pretrained": False}
    study = parse_study({"classes": ["a", "b"], "modalities": {"scan": modality}})
    network = Network(study, device := choose_device(study))
    network.load(Network(study).initial_weights(0))
    reader = PixelReader(study.modalities["scan"], paths, np.zeros(FILES), quiet=False)
    picks, optimiser = (
        np.arange(steps * size).reshape(steps, size) % FILES,
        training.Optimiser(network, study.training),
    )
    everyone = (torch.zeros(FILES, 0),), torch.ones(FILES, 1, dtype=torch.bool), torch.arange(FILES) % 2

    def rate(read: object, mixed: bool, prefetch: bool) -> float:
        subjects = Batch(*everyone, images={0: Images(torch.arange(FILES), read)}).to(device)
        with threads_for(network), ExitStack() as changes:
            if not mixed:
                changes.enter_context(patch.object(end_to_end, "has_bfloat16", lambda device: False))
            if not prefetch:
                changes.enter_context(patch.object(training, "prefetched", iter))
            for chosen in picks[:2], picks:  # the first warms up
                start, draws = clock(device.type), Draws(np.random.default_rng(0))
                training.train(optimiser, study, subjects, chosen, network.core_components, draws)
            return picks.size / (clock(device.type) - start)

    decoded = reader(list(range(FILES))).to(device)[:size]
    sources = {
        "files": (reader, False),
        "files, prefetched": (reader, True),
        "memory": (lambda _: decoded, False),
    }
    return {
        f"{'bfloat16' if mixed else 'float32'} from {name}": rate(read, mixed, prefetch)
        for mixed, (name, (read, prefetch)) in itertools.product((False, True), sources.items())
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=12)
    steps = parser.parse_args().steps
    for kind, encoder, size in CASES:
        with tempfile.TemporaryDirectory() as folder:
            found = rates(write_files(Path(folder), kind), kind, encoder, size, steps)
        print(
            f"{kind}, {encoder}, batch {size}:",
            "; ".join(f"{way} {rate:.0f}" for way, rate in found.items()),
            flush=True,
        )


if __name__ == "__main__":
    main()
