import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile

from fedquilt.client.images import files
from fedquilt.client.images.decoding import read_image, read_volume
from fedquilt.client.images.files import Unreadable
from fedquilt.client.images.views import noised, read_views
from imaging import image_study, speckle

GREY, COLOUR = speckle(0), speckle(1, (12, 16, 3))


def png(width, height, depth, colour, rows=b""):
    header = struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    sealed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(sealed)


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.png", mode) for mode in ("L", "P", "LA", "RGB", "RGBA")]
    + [("a.TIF", mode) for mode in ("L", "RGB", "CMYK", "I", "F")],
)
def test_a_grey_picture_is_the_same_in_every_mode(tmp_path, name, mode):
    Image.fromarray(GREY).convert(mode).save(tmp_path / name)
    np.testing.assert_allclose(read_image(tmp_path / name), GREY[None] / 255, atol=1e-7)


@pytest.mark.parametrize(("name", "dtype"), [("a.png", "<u2"), ("a.tiff", "<u2"), ("a.tiff", ">u2")])
@pytest.mark.parametrize("top", [4095, 65535])
def test_deep_grey_is_neither_clipped_nor_dark(tmp_path, name, dtype, top):
    samples = (GREY / 255 * top).round().astype(dtype)
    Image.fromarray(samples).save(tmp_path / name)
    np.testing.assert_allclose(read_image(tmp_path / name)[0], samples / top, atol=1e-7)


def test_deep_colour_keeps_its_low_byte(tmp_path):
    samples = (COLOUR / 255 * 4095).astype(">u2")
    (tmp_path / "a.png").write_bytes(png(16, 12, 16, 2, b"".join(b"\0" + row.tobytes() for row in samples)))
    np.testing.assert_allclose(read_image(tmp_path / "a.png"), np.moveaxis(samples, -1, 0) / 4095, atol=1e-7)


def test_what_is_transparent_is_black(tmp_path):
    alpha = np.where(GREY > 127, 255, 0).astype(np.uint8)
    Image.fromarray(np.dstack([COLOUR, alpha])).save(tmp_path / "a.png")
    expected = np.moveaxis(COLOUR, -1, 0) / 255 * (alpha > 0)
    np.testing.assert_allclose(read_image(tmp_path / "a.png"), expected, atol=1e-7)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_exif_orientation_is_applied(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(
        tmp_path / name, exif=exif, **({"quality": 100} if "jpg" in name else {})
    )
    np.testing.assert_allclose(read_image(tmp_path / name)[0], GREY / 255, atol=0.02)


@pytest.mark.parametrize("side", [8_000, 10_000, 100_000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, monkeypatch, side):
    (tmp_path / "a.png").write_bytes(png(side, side, 8, 0))
    monkeypatch.delattr(ImageFile.ImageFile, "load")
    with pytest.raises(Unreadable, match="more pixels"):
        read_image(tmp_path / "a.png")


def test_a_stack_of_pages_or_another_format_is_not_taken_for_an_image(tmp_path):
    page = Image.fromarray(GREY)
    page.save(tmp_path / "a.tif", save_all=True, append_images=[page])
    page.save(tmp_path / "b.png", format="BMP")
    for name, problem in ("a.tif", "several pages"), ("b.png", "not a JPEG"):
        with pytest.raises(Unreadable, match=problem):
            read_image(tmp_path / name)


def test_a_deep_tiff_that_would_be_read_as_its_negative_is_refused(tmp_path):
    Image.fromarray(GREY.astype(np.uint16)).save(tmp_path / "a.tif", tiffinfo={262: 0})
    with pytest.raises(Unreadable, match="zero for white"):
        read_image(tmp_path / "a.tif")


def test_a_volume_is_the_same_in_each_form(tmp_path, monkeypatch):
    volume = speckle(2, (11, 6, 8))
    np.save(tmp_path / "a.npy", np.asfortranarray(volume.astype(">i4")))
    np.savez_compressed(tmp_path / "a.npz", scan=volume / 255)
    (tmp_path / "a").mkdir()
    for index, plane in enumerate(volume):
        Image.fromarray(plane).save(tmp_path / "a" / f"{index}_image.png")
    (tmp_path / "a" / "._0_image.png").write_text("litter")
    for name in "a.npy", "a.npz", "a":
        np.testing.assert_allclose(read_volume(tmp_path / name), volume / 255, atol=1e-7)
    Image.fromarray(GREY).save(tmp_path / "a" / "11_image.png")
    with pytest.raises(Unreadable, match=r"11_image\.png, that differs"):
        read_volume(tmp_path / "a")
    monkeypatch.setattr(files, "MOST_VOXELS", 500)
    with pytest.raises(Unreadable, match="more voxels"):
        read_volume(tmp_path / "a")


def test_signed_values_are_stretched(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[[-1000, 0, 3000]]], np.int16))
    assert read_volume(tmp_path / "a.npy").tolist() == [[[0, 0.25, 1]]]


@pytest.mark.parametrize(
    ("arrays", "problem"),
    [
        ([np.full((2, 2, 2), None)], "other than real numbers"),
        ([np.zeros((2, 2))], "has the shape"),
        ([np.full((2, 2, 2), np.nan)], "NaN"),
        ([np.zeros((2, 2, 2))] * 2, "holds 2 arrays"),
    ],
)
def test_an_array_that_is_no_volume_is_refused(tmp_path, arrays, problem):
    np.savez(tmp_path / "a.npz", *arrays)
    with pytest.raises(Unreadable, match=problem):
        read_volume(tmp_path / "a.npz")


def test_a_huge_volume_is_refused_from_its_header(tmp_path):
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "|u1", "fortran_order": False, "shape": (1000,) * 3}
        )
    with pytest.raises(Unreadable, match="more voxels"):
        read_volume(tmp_path / "a.npy")


@pytest.mark.parametrize(
    ("sampling", "slices", "expected"),
    [("mean", 2, [30, 120]), ("middle", 2, [60, 120]), ("mean", 6, [0, 0, 60, 120, 120, 120])],
)
def test_slices_stand_for_equal_slabs(tmp_path, sampling, slices, expected):
    np.save(tmp_path / "a.npy", np.broadcast_to(np.array([0, 60, 120, 120], np.uint8), (3, 5, 4)))
    modality = image_study(kind="volume", axes=[2], slices=slices, sampling=sampling).modalities["photo"]
    views = read_views(tmp_path / "a.npy", modality)
    assert views.shape == (slices, 1, 32, 32)
    np.testing.assert_allclose(views.mean((1, 2, 3)) * 255, expected, atol=1e-3)


def test_noise_has_the_stated_level_is_clipped_and_repeats():
    views = np.full((1, 3, 64, 64), 0.5, np.float32)
    assert noised(views, 0.1).std() == pytest.approx(0.1, rel=0.03)
    assert (noised(views, 0.5).min(), noised(views, 0.5).max()) == (0, 1)
    assert np.array_equal(noised(views, 0.1), noised(views, 0.1))
    assert abs(np.corrcoef(noised(views, 0.1).ravel(), noised(views * 0.9, 0.1).ravel())[0, 1]) < 0.05
