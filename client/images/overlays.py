"""Maps drawn over their images, as PNG files."""

import io
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from fedquilt.client.data.cohort import Cohort
from fedquilt.client.images.maps import Map, Mapper
from fedquilt.client.prediction import Prediction
from fedquilt.shared_models.csv_files import write_table
from fedquilt.shared_models.storage import safe_name, write_whole

INDEX = "maps.csv"
MOST_VIEWS = 16
LEAST_SIDE = 256
MOST_OPACITY = 0.65
# One hue over grey, which every kind of colour vision can tell from it.
AMBER, LUMA = np.array([1.0, 0.7, 0.0]), np.array([0.299, 0.587, 0.114])


def overlay(found: Map, heated: bool = True) -> bytes:
    """A PNG of the views, in grey under their heat or else as they are. Of many, it shows the hottest."""
    shown = np.sort(np.argsort(-found.heat.max((1, 2)), kind="stable")[:MOST_VIEWS])
    columns = len(shown) if len(shown) <= 4 else math.ceil(math.sqrt(len(shown)))
    side = max(found.heat.shape[-1], LEAST_SIDE)
    sheet = Image.new("RGB", (columns * side, math.ceil(len(shown) / columns) * side))
    for place, view in enumerate(shown):
        pixels = np.moveaxis(found.views[view], 0, -1) * np.ones(3)
        if heated:
            grey = (pixels @ LUMA)[..., None]
            pixels = grey + MOST_OPACITY * found.heat[view, ..., None] * (AMBER - grey)
        tile = Image.fromarray(np.rint(255 * pixels.clip(0, 1)).astype(np.uint8)).resize((side, side))
        sheet.paste(tile, (place % columns * side, place // columns * side))
    buffer = io.BytesIO()
    sheet.save(buffer, "PNG")
    return buffer.getvalue()


def write_maps(prediction: Prediction, cohort: Cohort, folder: Path, report: Callable[[int], None]) -> None:
    """An overlay per subject and image, for its predicted class, and a table that lists them."""
    mapper, classes, rows = Mapper(prediction.model), prediction.model.study.classes, []
    for place, (subject, label) in enumerate(
        zip(prediction.ids, prediction.table["prediction"], strict=True)
    ):
        for modality, found in mapper.maps(cohort, place, classes.index(label)).items():
            name = f"map.{safe_name(subject)}.{safe_name(modality)}.png"
            write_whole(folder / name, overlay(found))
            rows.append((subject, modality, label, name))
        report(place + 1)
    write_table(pd.DataFrame(rows, columns=["subject_id", "modality", "class", "file"]), folder / INDEX)
