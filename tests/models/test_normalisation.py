import subprocess
import sys

import numpy as np
import pytest

from petac_imaging.refusal import Refusal
from petac_imaging.volume import Grid, Unit, Volume
from petac_models.patching.channels import Hounsfield, RelativeAttenuation, Suv
from petac_models.patching.normalisation import ClippedSuv, Nyul, Relative, Standardised, robust_level


def volume(array):
    return Volume(np.asarray(array, np.float32), Grid(np.shape(array), (10, 10, 10)), Unit.PROPORTIONAL)


def torso(slices=60, field=50, air=0.0):
    """Voxels of 1 mL. Tissue has a median of 1."""
    random = np.random.default_rng(0)
    array = random.exponential(air, (slices, field, field))
    array[:, 10:30, 10:42] = random.lognormal(0, 0.35, (slices, 20, 32))
    return array


def with_organ(array, side_cm, uptake):
    array[:side_cm, 12 : 12 + side_cm, 12 : 12 + side_cm] = uptake
    return array


@pytest.mark.parametrize(
    ("array", "tolerance"),
    [
        pytest.param(torso(), 0.01, id="plain"),
        pytest.param(torso(field=90, air=0.03), 0.01, id="a wide field of noisy air"),
        pytest.param(torso(slices=12), 0.02, id="short"),
        pytest.param(with_organ(torso(), 11, 12), 0.03, id="brain"),
        pytest.param(with_organ(torso(slices=15), 8, 300), 0.04, id="a bladder with most of the activity"),
        pytest.param(with_organ(torso(slices=20, field=70, air=0.03), 8, 300), 0.04, id="all at once"),
    ],
)
def test_the_level_is_that_of_tissue(array, tolerance):
    assert robust_level(volume(array)) == pytest.approx(1, abs=tolerance)


@pytest.mark.parametrize("normalisation", [Relative(), Standardised()])
@pytest.mark.parametrize("scale", [1e-8, 300, 1e9])
def test_relative_input_does_not_depend_on_the_units(normalisation, scale):
    one, other = volume(torso()), volume(torso() * scale)
    expected = normalisation.for_scan(one)(one.array)
    np.testing.assert_allclose(normalisation.for_scan(other)(other.array), expected, atol=1e-5)


def test_relative_input_is_not_clipped():
    scan = volume(with_organ(torso(), 2, 5000))
    assert Relative().for_scan(scan)(scan.array).max() == pytest.approx(5000, rel=0.01)


def test_dongs_formula():
    scan = volume(np.arange(101).reshape(1, 1, -1))
    np.testing.assert_allclose(Standardised().for_scan(scan)(np.float32([0, 50, 144])), [-50 / 94, 0, 1], atol=1e-6)


def test_suv_is_clipped_and_scaled():
    curve = ClippedSuv().for_scan(volume(torso()))
    np.testing.assert_allclose(curve(np.float32([-1, 2, 100, 250])), [0, 0.02, 1, 1])


def test_nyul_moves_a_scans_percentiles_to_the_training_sets_mean():
    ramp = np.linspace(0, 1, 1001).reshape(1, 1, -1)
    nyul = Nyul.fit([volume(2 * ramp), volume(4 * ramp)])
    percentiles = np.arange(80, 100)
    np.testing.assert_allclose(nyul.standard, 3 * percentiles / 100, rtol=1e-6)

    other = volume(7 * ramp**3)
    mapped = nyul.for_scan(other)(other.array)
    np.testing.assert_allclose(np.percentile(mapped, percentiles) * 100, nyul.standard, rtol=1e-5)
    assert (np.diff(mapped.ravel()) > 0).all()


def test_nyul_keeps_air_at_zero_when_the_first_landmarks_lie_in_it():
    nyul = Nyul.fit([volume(torso())])
    curve = nyul.for_scan(volume(torso(field=90)))
    assert curve(np.float32([0, 1e9])).tolist() == [0, 1]


@pytest.mark.parametrize("normalisation", [Relative(), Standardised(), Nyul(tuple(range(1, 21)))])
def test_an_empty_image_is_refused(normalisation):
    with pytest.raises(Refusal, match="shows no body"):
        normalisation.for_scan(volume(np.zeros((4, 4, 4))))


@pytest.mark.parametrize(
    ("channel", "physical", "raw"),
    [
        (Hounsfield(), [-1000, 0, 3000], [-1, -0.5, 1]),
        (RelativeAttenuation(), [-1000, -500, 0, 1000], [0, 0.5, 1, (5.1e-5 * 2000 + 0.0471) / 0.096]),
        (Suv(), [0, 5, 100], [0, 0.05, 1]),
    ],
)
def test_channels_encode_and_decode(channel, physical, raw):
    np.testing.assert_allclose(channel.encode(np.float32(physical)), raw, atol=1e-6)
    np.testing.assert_allclose(channel.decode(np.float32(raw)), physical, atol=1e-3)


def test_what_training_shares_needs_no_runtime():
    code = "import sys, petac_models.patching.inference; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "petac_models.patching.normalisation" in loaded
    assert not {"openvino", "onnxruntime"} & set(loaded)
