import itertools

import numpy as np
import pytest

from fedquilt.reports.palette import PENS, pen

# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
VISIONS = {
    "normal": np.eye(3),
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritanopia": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}
TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])


def seen(colour, vision):
    """In CIELAB, where a distance of about 2 is just noticeable."""
    rgb = np.array(list(bytes.fromhex(colour[1:]))) / 255
    linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    xyz = TO_XYZ @ np.clip(vision @ linear, 0, 1) / TO_XYZ.sum(1)
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])


@pytest.mark.parametrize("vision", VISIONS)
def test_the_colours_stay_apart_from_each_other_and_from_the_paper(vision):
    colours = [seen(colour, VISIONS[vision]) for colour in ["#ffffff", *(each.colour for each in PENS)]]
    assert min(np.linalg.norm(one - other) for one, other in itertools.combinations(colours, 2)) > 15


def test_pens_differ_without_colour_and_past_the_eighth():
    assert len({each.dash for each in PENS}) == len({each.marker for each in PENS}) == 8
    assert len({pen(index) for index in range(64)}) == 64
