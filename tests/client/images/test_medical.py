from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose
from pydicom import Dataset
from pydicom.pixels import apply_modality_lut

from exports import write_dicom
from fedquilt.client.images import files
from fedquilt.client.images.decoding import read_image, read_volume
from fedquilt.client.images.dicom import read_dicom, read_series
from fedquilt.client.images.files import Unreadable, content_hash
from fedquilt.client.images.nifti import read_nifti
from imaging import speckle

FORMATS = Path(__file__).parents[4] / "shared" / "raw" / "formats"
needs_samples = pytest.mark.skipif(not FORMATS.is_dir(), reason="needs pydicom's and nibabel's samples")
BODY = speckle(0, (4, 5, 6))  # from the feet up, front to back, right to left
AXIAL = [1, 0, 0, 0, 1, 0]


@needs_samples
@pytest.mark.parametrize("name", ["CT_small.dcm", "MR_small.dcm", "examples_rgb_color.dcm"])
def test_an_image_has_the_values_of_pydicom(name):
    dataset = pydicom.dcmread(FORMATS / name)
    expected = np.atleast_3d(apply_modality_lut(dataset.pixel_array, dataset))
    assert_allclose(read_dicom(FORMATS / name)[0], expected)
    assert (
        np.corrcoef(np.moveaxis(read_image(FORMATS / name), 0, -1).ravel(), expected.ravel())[0, 1] > 0.99999
    )


@needs_samples
def test_compressed_ybr_frames_have_the_values_of_pydicom():
    path = FORMATS / "examples_ybr_color.dcm"
    assert_allclose(read_series([path])[0], pydicom.dcmread(path).pixel_array.mean(-1).astype(int))
    with pytest.raises(Unreadable, match="30 frames"):
        read_image(path)


@needs_samples
@pytest.mark.parametrize("name", ["anatomical.nii", "example4d.nii.gz"])
def test_a_volume_has_the_values_of_nibabel(name):
    values = nibabel.as_closest_canonical(nibabel.load(FORMATS / name)).get_fdata()
    values = values.mean(-1) if values.ndim == 4 else values
    assert_allclose(read_nifti(FORMATS / name), values.T[:, ::-1, ::-1], rtol=1e-6)


def axial_series(folder, **changed):
    for name, depth in enumerate((2, 0, 3, 1)):
        place = {"ImagePositionPatient": [0, 0, 5 * depth - 7], "ImageOrientationPatient": AXIAL}
        write_dicom(
            folder / f"IM{name}", BODY[depth], InstanceNumber=name, **place | (changed if name == 3 else {})
        )
    return folder


def test_one_body_reads_the_same_in_every_form(tmp_path):
    for x in range(6):
        place = {"ImagePositionPatient": [x, 0, 0], "ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}
        write_dicom(tmp_path / "sagittal" / f"{x}.dcm", BODY[::-1, :, x].copy(), **place)
    for depth in range(4):
        write_dicom(tmp_path / "unplaced" / f"{9 - depth}.dcm", BODY[depth], InstanceNumber=depth)
    groups = [Dataset() for _ in range(4)]
    for depth, group in enumerate(groups):
        plane = Dataset()
        plane.update({"ImagePositionPatient": [0, 0, -depth], "ImageOrientationPatient": AXIAL})
        group.PlanePositionSequence, group.PlaneOrientationSequence = [plane], [plane]
    write_dicom(tmp_path / "frames.dcm", BODY[::-1].copy(), PerFrameFunctionalGroupsSequence=groups)
    nibabel.save(nibabel.Nifti1Image(BODY.T, np.diag([-1, -1, 1, 1])), tmp_path / "lps.nii")
    nibabel.save(nibabel.Nifti1Image(BODY.T[::-1, ::-1], np.eye(4)), tmp_path / "ras.nii.gz")
    (axial_series(tmp_path / "axial") / "README").write_text("not a slice")
    for path in tmp_path.iterdir():
        assert_allclose(read_volume(path), BODY / 255, rtol=1e-6, err_msg=path.name)


def test_rescaling_is_by_slice_and_white_may_be_low(tmp_path):
    volume, _ = read_series(
        sorted(axial_series(tmp_path / "ct", RescaleSlope=2, RescaleIntercept=-1000).iterdir())
    )
    assert_allclose(volume[:2], [BODY[0], 2.0 * BODY[1] - 1000])
    assert_allclose(
        read_image(write_dicom(tmp_path / "a.dcm", BODY[0], "MONOCHROME1"))[0], 1 - BODY[0] / 255, atol=1e-6
    )


def test_a_palette_becomes_colour(tmp_path):
    ramps = {"Red": np.arange(256), "Green": np.zeros(256), "Blue": np.arange(256)[::-1]}
    tables = {
        f"{name}PaletteColorLookupTableData": ramp.astype("u1").tobytes() for name, ramp in ramps.items()
    }
    tables |= {f"{name}PaletteColorLookupTableDescriptor": [256, 0, 8] for name in ramps}
    image = read_image(write_dicom(tmp_path / "a.dcm", BODY[0], "PALETTE COLOR", **tables))
    assert_allclose(image * 255, [BODY[0], 0 * BODY[0], 255 - BODY[0]], atol=1e-4)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"SeriesInstanceUID": "1.2.4"}, "IM3, that is of another series"),
        ({"ImagePositionPatient": [0, 0, 3]}, "several slices at one position"),
        ({"ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}, "not parallel"),
        ({"Rows": 60_000, "Columns": 60_000}, "more pixels"),
        ({"NumberOfFrames": 10**8}, "more voxels"),
        ({"PixelData": b"00"}, "IM3, that cannot be decoded"),
    ],
)
def test_a_faulty_series_is_refused(tmp_path, changed, message):
    with pytest.raises(Unreadable, match=message):
        read_volume(axial_series(tmp_path, **changed))


def test_a_nifti_is_refused_from_its_header(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((1000, 1000, 100, 100))
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(4))
    with pytest.raises(Unreadable, match="more voxels"):
        read_volume(tmp_path / "a.nii")


def test_a_named_array_is_read_alone(tmp_path, monkeypatch):
    for name, other in ("a", np.array({"pickled": 1})), ("b", BODY):
        np.savez_compressed(tmp_path / f"{name}.npz", photo=BODY[0], other=other)
    assert_allclose(read_image(tmp_path / "a.npz" / "photo")[0], BODY[0] / 255, rtol=1e-6)
    assert content_hash(tmp_path / "a.npz" / "photo") == content_hash(tmp_path / "b.npz" / "photo")
    for array, message in ("other", "real numbers"), ("scan", r"arrays \(photo, other\)"):
        with pytest.raises(Unreadable, match=message):
            read_volume(tmp_path / "a.npz" / array)
    np.savez_compressed(tmp_path / "c.npz", photo=np.zeros((200, 200)))
    monkeypatch.setattr(files, "MOST_BYTES", 10_000)
    with pytest.raises(Unreadable, match="unpacks to more"):
        content_hash(tmp_path / "c.npz" / "photo")
