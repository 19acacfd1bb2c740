import numpy as np
import pytest

from petac_imaging.nifti import write_nifti
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Unit
from petac_training.cohort import read_cohort
from petac_validation.exams.contours import LesionTable
from petac_validation.exams.manifest import manifest_sources
from tests.support.command_line import run_petac
from tests.support.paired_exams import SUV_FACTOR, toy_exam

TOY = toy_exam()
CLEAN = "patient,nac,ac,weight_kg\n7,nac.nii,ac.nii,70.5\n"


@pytest.fixture
def manifest(tmp_path):
    volumes = {"nac": TOY.nac, "ac": TOY.ac, "ct": TOY.ct, "mask": TOY.ct.with_array(TOY.lesions > 0, Unit.LABEL)}
    for name, volume in (volumes | {"suv": TOY.ac.with_array(TOY.ac.array * SUV_FACTOR)}).items():
        write_nifti(volume, tmp_path / f"{name}.nii")
    return tmp_path / "exams.csv"


def test_a_manifest_becomes_a_cohort(manifest, tmp_path):
    manifest.write_text("patient,nac,ac,ct,lesions,ac_unit,suv_factor\nP1,nac.nii,suv.nii,ct.nii,mask.nii,SUV,3e-4\n")
    assert run_petac("prepare", manifest, "-o", tmp_path / "out")[0] == 0
    (exam,) = read_cohort(tmp_path / "out")
    assert (exam.units["nac"], exam.units["ac"]) == (Unit.PROPORTIONAL, Unit.BQ_PER_ML)
    np.testing.assert_allclose(exam.array("ac"), TOY.ac.array, rtol=1e-5)
    assert np.array_equal(exam.array("lesions"), TOY.lesions)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffPatient;NAC;AC;Weight (kg)\r\n\u200b007;nac.nii;ac.nii;\uff170,5\u00a0\r\n;;;\r\n",
        'Our exams\n\nac\tnotes\tnac\tpatient\tweight_kg\tct\n.\\ac.nii\t"a\nb"\t nac.nii \t7.0\t70.5\tN/A',
    ],
)
def test_a_manifest_reads_the_same_however_it_was_saved(manifest, text):
    manifest.write_bytes(text.encode())
    (source,) = manifest_sources(manifest)
    exam = source.load()
    assert (source.patient, exam.facts.weight_kg) == ("7", 70.5)
    assert np.array_equal(exam.reference.ac.array, TOY.ac.array)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("patient", "who", "names the columns patient and nac"),
        ("weight_kg", "weight", "Rename it `weight_kg`"),
        ("weight_kg", "ac", "`ac` stands twice"),
        ("70.5", "70,5", "line 2: it has more cells"),
        ("70.5", "70500", '`weight_kg` is "70500"'),
        ("7,", ",", "line 2: `patient` is empty"),
        ("7,", '"7,', "a quote in it is not closed"),
        ("7,", "Müller,", "not UTF-8"),
        ("5\n", "5\n8,nac.nii,ac.nii\n", "line 3: its NAC is that of line 2"),
        ("nac.nii,ac.nii", "ac.nii,nac.nii", "not swapped"),
        (",ac.nii", ",gone.nii", "under `ac` does not exist"),
        (",ac,", ",ct,", "not in HU"),
    ],
)
def test_a_fault_in_a_manifest_is_named(manifest, old, new, cause):
    manifest.write_bytes(CLEAN.replace(old, new).encode("cp1252"))
    with pytest.raises(Refusal, match=cause):
        [source.load() for source in manifest_sources(manifest)]


def test_the_lesion_table_tells_studies_apart_and_refuses_contradictions(tmp_path):
    path = tmp_path / "lesions.csv"
    path.write_text("patient_id,roi,study_uid,psma_rads\nA,L1,1.2,3a\nA,L1,1.3,5.0\n")
    found = [LesionTable(path).features("A", study, "L1") for study in ("1.2", "1.3", "1.4")]
    assert found == [{"psma_rads": "3A"}, {"psma_rads": "5"}, None]
    for rows, cause in (("A,L1,4\nA,l1,5", "line 3: line 2 says otherwise"), ("A,L1,45", "a score from 1 to 5")):
        path.write_text(f"patient_id,roi,psma_rads\n{rows}\n")
        with pytest.raises(Refusal, match=cause):
            LesionTable(path)


@pytest.mark.parametrize(("cell", "sidecar", "prone"), [("", "", False), ("ffp", "", True), ("", "HFP", True)])
def test_a_prone_exam_is_known_by_its_column_or_its_sidecar(manifest, cell, sidecar, prone):
    manifest.write_text(f"patient,nac,ac,position\n7,nac.nii,ac.nii,{cell}\n")
    manifest.with_name("nac.json").write_text(f'{{"PatientPosition": "{sidecar}"}}')
    assert manifest_sources(manifest)[0].load().facts.prone == prone
