import pydicom
import pytest
from pydicom import uid

from petac_imaging.dicom import Kind, choose_nac, find_series
from petac_imaging.refusal import Refusal
from tests.support.scans import small_series

GE_NAC = {"CorrectedImage": ["DECY", "ATTN", "DTIM", "RAN", "DCAL"], "Units": "PROPCNTS"}
CORRECTED = {"CorrectedImage": ["DECY", "ATTN", "SCAT"], "AttenuationCorrectionMethod": "CT-derived mu-map"}
ATTN_ALONE = {"CorrectedImage": ["DECY", "ATTN"], "Units": "CNTS"}


def kind_of(folder, **attributes):
    small_series(folder, shape=(2, 2, 2), **{"SeriesDescription": "Body"} | attributes)
    return find_series([folder]).series[0].kind


@pytest.mark.parametrize(
    ("attributes", "kind"),
    [
        ({}, Kind.NAC),
        (GE_NAC, Kind.NAC),
        (GE_NAC | {"SeriesDescription": "PET AC"}, Kind.NAC),
        ({"CorrectedImage": ["DECY", "SCAT"]}, Kind.NAC),
        ({"CorrectedImage": None, "Units": "PROPCPS"}, Kind.NAC),
        (ATTN_ALONE | {"AttenuationCorrectionMethod": "NONE"}, Kind.NAC),
        (CORRECTED, Kind.CORRECTED),
        (CORRECTED | {"SeriesDescription": "PET NAC"}, Kind.CORRECTED),
        (CORRECTED | {"Units": "PROPCNTS", "SeriesDescription": "PET NAC"}, Kind.CORRECTED),
        (CORRECTED | {"Units": "PROPCNTS", "AttenuationCorrectionMethod": None}, Kind.CORRECTED),
        (CORRECTED | {"CorrectedImage": ["DECY", "SCAT"]}, Kind.CORRECTED),
        (GE_NAC | {"AttenuationCorrectionMethod": "measured,, 0.096000 cm-1,"}, Kind.CORRECTED),
        (GE_NAC | {"AttenuationCorrectionMethod": ", CT-derived"}, Kind.CORRECTED),
        (ATTN_ALONE, Kind.CORRECTED),
        (ATTN_ALONE | {"SeriesDescription": "Pinnacle export"}, Kind.CORRECTED),
        ({"CorrectedImage": None}, Kind.CORRECTED),
        ({"SeriesType": ["WHOLE BODY", "REPROJECTION"]}, Kind.OTHER),
        ({"SeriesDescription": "NAC_MIP"}, Kind.OTHER),
        ({"CountsSource": "TRANSMISSION"}, Kind.OTHER),
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage}, Kind.OTHER),
        ({"SOPClassUID": uid.BasicTextSRStorage}, Kind.OTHER),
        ({"SOPClassUID": uid.CTImageStorage}, Kind.CT),
        ({"SOPClassUID": uid.CTImageStorage, "ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, Kind.OTHER),
        ({"Manufacturer": "petac"}, Kind.OWN),
    ],
)
def test_several_elements_are_weighed(tmp_path, attributes, kind):
    assert kind_of(tmp_path, **attributes) is kind


@pytest.mark.parametrize(
    "description",
    [
        *("PET NAC", "PET WB-uncorrected", "TORSO_3D_NAC", "No AC Recon", "PET_BODY_NO_AC", "WBNAC.img: Body-noattn"),
        *("[WB_NAC] Total Body", "PET non-attenuation corrected"),
    ],
)
def test_a_description_settles_a_doubt(tmp_path, description):
    assert kind_of(tmp_path, **ATTN_ALONE, SeriesDescription=description) is Kind.NAC


def test_the_nac_is_picked_from_a_whole_study(tmp_path):
    for kind in ("nac", "ac", "ct"):
        small_series(tmp_path / kind, kind)
    key_image = pydicom.dcmread(tmp_path / "nac" / "0001.dcm")
    key_image.SOPClassUID, key_image.SOPInstanceUID = uid.SecondaryCaptureImageStorage, "1.2"
    key_image.save_as(tmp_path / "key image")
    [series] = choose_nac(find_series([tmp_path]))
    assert (series.label, series.grid.shape) == ('Series 2 "Phantom PET NAC"', (6, 10, 12))


def test_the_real_exam(shared_data):
    found = find_series([shared_data / "acrin-042"])
    kinds = {series.description: series.kind for series in found.series}
    assert kinds == {"PET NAC": Kind.NAC, "PET AC": Kind.CORRECTED, "CT IMAGES": Kind.CT}
    assert not any(series.problem() for series in found.series)


@pytest.mark.parametrize(
    ("kind", "attributes", "series_uid", "code", "words"),
    [
        ("ac", {}, None, "already_corrected", 'Series 3 "Phantom PET AC" is already corrected.*lists ATTN'),
        ("ct", {}, None, "no_nac_series", r'only Series 1 "Phantom CT" \(CT\)'),
        ("ac", {"Manufacturer": "petac"}, None, "own_output", "petac's own output"),
        ("nac", {}, "1.2.3", "series_not_found", "petac inspect"),
    ],
)
def test_a_refusal_says_what_is_there_instead(tmp_path, kind, attributes, series_uid, code, words):
    with pytest.raises(Refusal, match=words) as refused:
        choose_nac(find_series([small_series(tmp_path, kind, **attributes)]), series_uid)
    assert refused.value.code == code
