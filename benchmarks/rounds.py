"""FedQuilt's side of the comparison with stock Flower, and the inputs that it hands to `stock.py`."""

import time
from pathlib import Path

import numpy as np
import torch

import fedquilt.simulations.launch
from fedquilt.client.compute import to_batch
from fedquilt.client.data.cohort import TEST, TRAIN
from fedquilt.shared_models.inputs import Shape
from fedquilt.shared_models.metrics import metrics, tally
from fedquilt.shared_models.saved_model import Model
from fedquilt.shared_models.study import load_study
from fedquilt.simulations.partition import load_sites


def simulate(path, settings, out):
    """The seconds from the study's file to the finished run, once the imports are done, and the test AUC."""
    start = time.perf_counter()
    run = fedquilt.simulate(path, out, seed=0, settings=settings)
    return time.perf_counter() - start, run.metrics["test"]["auc"]


def prepare(path, settings, run, folder):
    """Save each site's training tensors, and all test subjects', as that run scaled them."""
    study, folder = load_study(path, settings), Path(folder)
    scalings, cohorts = Model.load(Path(run) / "model").fit.scalings, load_sites(study).cohorts.values()
    shapes = [(shape.numbers, shape.inputs) for shape in map(Shape.of, study.modalities.values())]

    def tensors(cohort, split):
        batch = to_batch(cohort.take(cohort.roster.splits == split), study, scalings)
        pairs = zip(batch.values, shapes, strict=True)
        tables = [torch.zeros(len(batch), width) if table is None else table for table, (_, width) in pairs]
        return tables, batch.present, batch.labels

    torch.save({"shapes": shapes, "classes": len(study.classes)}, folder / "network.pt")
    for number, cohort in enumerate(cohorts):
        torch.save(tensors(cohort, TRAIN), folder / f"{number}.pt")
    tables, present, labels = zip(*(tensors(cohort, TEST) for cohort in cohorts), strict=True)
    joined = list(map(torch.cat, zip(*tables, strict=True))), torch.cat(present), torch.cat(labels)
    torch.save(joined, folder / "test.pt")
    training = study.training
    config = {"steps": training.local_steps, "batch": training.batch_size, "rate": training.learning_rate}
    return len(cohorts), training.rounds, config | {"decay": training.weight_decay, "folder": str(folder)}


def stock_auc(folder):
    probabilities = torch.load(f"{folder}/logits.pt").softmax(1).numpy().astype(np.float64)
    return metrics(tally(probabilities, torch.load(f"{folder}/test.pt")[2].numpy()))["auc"]
