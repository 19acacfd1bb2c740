"""`--output mu` for a reconstruction, read by SimpleITK or as bare bytes. `benchmarks.stir.guide` asks STIR."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import SimpleITK

import petac as api
from petac_imaging.dicom.writing.phantom import write_phantom_series
from petac_imaging.nifti import write_nifti
from petac_imaging.volume import Grid, Unit, Volume
from petac_models.bundles import registry
from tests.support.asymmetric import (
    CAVITY_MM,
    MIDDLE_MM,
    SEEN_MM,
    asymmetric_nac,
    cavity_and_table,
    grid_around,
    write_asymmetric_nac,
)
from tests.support.bundles import tiny_bundle
from tests.support.command_line import petac
from tests.support.scans import ct_with_table

# As STIR 6.3 writes it, less the lines on the data type.
STIR_HEADER = """!INTERFILE  :=
!imaging modality := PT
name of data file := absent.v
!GENERAL DATA :=
{position}
number of dimensions := 3
matrix axis label [1] := x
!matrix size [1] := 100
scaling factor (mm/pixel) [1] := 5
matrix axis label [2] := y
!matrix size [2] := 91
scaling factor (mm/pixel) [2] := 4
matrix axis label [3] := z
!matrix size [3] := 25
scaling factor (mm/pixel) [3] := 4
first pixel offset (mm) [1] := -250
first pixel offset (mm) [2] := -180
first pixel offset (mm) [3] := 0
!END OF INTERFILE :=
"""
IN_WORDS = {
    position: f"patient orientation := {entry}\npatient rotation := {posture}"
    for position, entry, posture in [
        ("HFS", "head_in", "supine"),
        ("FFS", "feet_in", "supine"),
        ("HFP", "head_in", "prone"),
        ("FFP", "feet_in", "prone"),
    ]
}
TEMPLATE = STIR_HEADER.format(position="")


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    return tiny_bundle(tmp_path_factory.mktemp("bundles") / "default", name="default").parent


@pytest.fixture(autouse=True)
def nac(tmp_path, monkeypatch, bundles):
    """The phantom in the working directory, and a default model that makes water of whatever is active."""
    monkeypatch.setattr(registry, "SHIPPED", bundles)
    monkeypatch.chdir(tmp_path)
    write_asymmetric_nac(tmp_path / "nac")
    write_nifti(asymmetric_nac(), tmp_path / "nac.nii")


def run(arguments, out="out"):
    return petac("run", "--output", "mu", "-o", out, *arguments.split())


def empty(shift_mm=(0, 0, 0), shape=(25, 90, 100), spacing_mm=(4.0, 4.0, 5.0), position="HFS"):
    return Volume(np.zeros(shape, np.float32), grid_around(MIDDLE_MM + shift_mm, shape, spacing_mm, position), Unit.HU)


def by_simpleitk(path):
    """The values, and the patient coordinates of each from the phantom's middle."""
    image = SimpleITK.ReadImage(str(path))
    values = SimpleITK.GetArrayFromImage(image)
    steps_mm = np.moveaxis(np.indices(values.shape)[::-1], 0, -1) * image.GetSpacing()
    return values, image.GetOrigin() + steps_mm @ np.reshape(image.GetDirection(), (3, 3)).T - MIDDLE_MM


def water_cm2(mu, pixel_mm2):
    return mu.sum() / len(mu) / 0.096 * pixel_mm2 / 100


@pytest.mark.parametrize("stated_by", ["header", "template"])
@pytest.mark.parametrize("position", SEEN_MM)
def test_interfile_has_the_scanners_axes_and_the_table_below_in_each_position(tmp_path, position, stated_by):
    Path("t.hv").write_text(STIR_HEADER.format(position=IN_WORDS[position] * (stated_by == "template")))
    write_asymmetric_nac(tmp_path / "scan", position, **{} if stated_by == "header" else {"PatientPosition": None})
    for _ in range(2):  # the second run finds its own two files, and replaces them
        done = run("scan --mu-template t.hv --mu-format interfile --mu-table")
        assert done.returncode == 0 and "middle of the scanner" in done.stdout
    header = Path("out/mu.hv").read_text()
    geometry = [line for line in TEMPLATE.splitlines() if "[" in line]
    assert {*geometry, *IN_WORDS[position].splitlines(), "name of data file := mu.v"} <= set(header.splitlines())
    mu = np.fromfile("out/mu.v", "<f4").reshape(25, 91, 100)
    cavity_mm, table_mm = cavity_and_table(
        mu, np.moveaxis(np.indices(mu.shape)[::-1], 0, -1) * (5, 4, 4) - (250, 180, 48)
    )
    assert cavity_mm == pytest.approx(SEEN_MM[position], abs=1)
    assert table_mm == pytest.approx((0, 120, 0), abs=10) and abs(table_mm[0]) < 1


@pytest.mark.parametrize(("position", "signs"), [("FFS", (-1, 1, 1)), ("HFP", (-1, -1, -1)), ("", (1, 1, -1))])
def test_a_nifti_nac_from_stir_shares_its_coordinates_with_the_template(position, signs):
    Path("t.hv").write_text(STIR_HEADER.format(position=IN_WORDS.get(position, "")))
    nac, middle_mm = asymmetric_nac(), np.multiply((10, 5, 48), signs)  # off the axis, and not to be centred
    write_nifti(Volume(nac.array, grid_around(middle_mm, nac.grid.shape, nac.grid.spacing_mm), nac.unit), Path("s.nii"))
    assert run("s.nii --mu-template t.hv --mu-format interfile").returncode == 0
    mu = np.fromfile("out/mu.v", "<f4").reshape(25, 91, 100)
    cavity_mm, table_mm = cavity_and_table(
        mu, np.moveaxis(np.indices(mu.shape)[::-1], 0, -1) * (5, 4, 4) - (260, 185, 48)
    )
    assert cavity_mm == pytest.approx(SEEN_MM[position or "HFS"], abs=1.5) and table_mm is None


@pytest.mark.parametrize("position", SEEN_MM)
@pytest.mark.parametrize("template", ["t.nii.gz", "ct"])
def test_nifti_has_the_templates_grid_and_the_patients_coordinates(tmp_path, position, template):
    write_asymmetric_nac(tmp_path / "scan", position)
    write_nifti(empty((7, 3, 0), position="FFP"), Path("t.nii.gz"))
    write_phantom_series(empty((7, 3, 0), position="FFP"), Path("ct"), "ct")
    assert run(f"scan --mu-template {template} --mu-table").returncode == 0
    mu, points_mm = by_simpleitk("out/mu.nii.gz")
    np.testing.assert_allclose(points_mm, by_simpleitk("t.nii.gz")[1], atol=1e-3)
    cavity_mm, table_mm = cavity_and_table(mu, points_mm)
    assert cavity_mm == pytest.approx(CAVITY_MM, abs=2)
    assert table_mm == pytest.approx((0, -120 if position.endswith("P") else 120, 0), abs=10)


def test_a_tilted_template_gives_nifti_but_no_interfile():
    axes = ((0.0, 0.0, 1.0), (-0.6, 0.8, 0.0), (0.8, 0.6, 0.0))
    grid = Grid((1, 1, 1), (5.0, 5.0, 5.0), tuple(MIDDLE_MM), axes).centred((20, 110, 110), (5.0, 5.0, 5.0))
    write_nifti(Volume(np.zeros(grid.shape, np.float32), grid, Unit.HU), Path("t.nii"))
    assert run("nac --mu-template t.nii --mu-table").returncode == 0
    cavity_mm, table_mm = cavity_and_table(*by_simpleitk("out/mu.nii.gz"))
    assert cavity_mm == pytest.approx(CAVITY_MM, abs=1) and table_mm == pytest.approx((0, 120, 0), abs=10)
    assert "tilted" in run("nac --mu-template t.nii --mu-format interfile", "other").stderr


def test_without_a_template_interfile_keeps_the_scans_voxels_and_serves_as_one():
    assert run("nac.nii --mu-format interfile --mu-position FFP").returncode == run("nac", "plain").returncode == 0
    plain, _ = by_simpleitk("plain/mu.nii.gz")
    assert Path("out/mu.v").read_bytes() == plain[:, ::-1].astype("<f4").tobytes()
    assert re.findall(r"offset .* := (.*)", Path("out/mu.hv").read_text()) == ["-223", "-25", "-745"]
    assert run("nac.nii --mu-template out/mu.hv", "again").returncode == 0
    assert np.array_equal(by_simpleitk("again/mu.nii.gz")[0][:, ::-1], plain)


def test_the_table_is_absent_or_the_usual_or_the_measured_one():
    write_nifti(ct_with_table(), Path("table.nii"))
    areas, entries = [], []
    for number, arguments in enumerate(["", "--table table.nii", "--mu-table", "--mu-table --table table.nii"]):
        assert run(f"nac {arguments}", str(number)).returncode == 0
        areas.append(water_cm2(by_simpleitk(f"{number}/mu.nii.gz")[0], 100))
        entries.append(json.loads(Path(f"{number}/report.json").read_text())["outputs"]["mu"]["table"])
    # The usual table has shells of 12 mm of water along a curve of 44 cm, and 14 cm2 in its foam.
    # The board is 40 x 3 cm at half the density of water.
    assert np.subtract(areas, areas[0]) == pytest.approx([0, 0, 67, 60], abs=3)
    assert entries == [None, None, "usual", "measured"]


@pytest.mark.parametrize(
    ("template", "words"),
    [
        (empty((0, 0, 50), (13, 90, 100)), "leaves out 6"),
        (empty((0, 0, 25), (13, 90, 100)), "% of the body"),
        (empty((240, 0, 0)), "% of the body"),
        (empty(shape=(35, 90, 100)), "reaches past an end"),
        (empty(shape=(25, 50, 100)), "% of the table"),
    ],
)
def test_part_of_a_map_is_refused_unless_it_is_asked_for_and_then_it_says_so(tmp_path, template, words):
    write_nifti(template, Path("t.nii"))
    done = run("nac --mu-template t.nii --mu-table")
    assert done.returncode == 3 and words in done.stderr and not [*tmp_path.glob("out"), *tmp_path.glob(".*")]
    done = run("nac --mu-template t.nii --mu-table --mu-partial --mu-format interfile")
    assert all(
        words in text for text in (done.stdout, *map(Path.read_text, [Path("out/mu.hv"), Path("out/report.json")]))
    )


def test_a_template_that_is_a_slice_or_two_longer_has_no_empty_ends():
    write_nifti(empty(shape=(29, 90, 100)), Path("t.nii"))
    assert run("nac --mu-template t.nii").returncode == 0
    mu, _ = by_simpleitk("out/mu.nii.gz")
    assert water_cm2(mu[:1], 20) == pytest.approx(water_cm2(mu[4:5], 20), rel=0.01) and water_cm2(mu[-1:], 20) > 350


@pytest.mark.parametrize(
    ("arguments", "header", "status", "words"),
    [
        ("nac --mu-template far.nii --mu-partial", "", 3, "none of the body: its middle lies 500 mm"),
        ("nac.nii --mu-template t.hv --mu-partial", TEMPLATE, 3, "none of the body"),
        ("nac --mu-template other", "", 3, "another frame of reference"),
        ("nac --mu-template .", "", 3, "holds 3 series"),
        ("nac --mu-template absent.hv", "", 3, "The template for the map: absent.hv does not exist"),
        ("nac --mu-template t.hv", STIR_HEADER.format(position=IN_WORDS["FFS"]), 3, "'HFS' by its header and 'FFS'"),
        ("nac --mu-template t.hv", STIR_HEADER.format(position="patient rotation := prone"), 3, "only one of"),
        ("nac --mu-template t.hv --mu-partial", TEMPLATE.replace(":= 25", ":= 13"), 3, "52 mm long and the scan 100"),
        ("nac --mu-template t.hv", TEMPLATE.replace(":= 3", ":= 4"), 3, "not projection data"),
        ("nac --mu-template t.hv", TEMPLATE.replace(":= 91", ":= 91000"), 3, "over the limit"),
        ("nac --mu-template t.hv", TEMPLATE.replace(":= 91", ":= 0"), 3, "without voxels"),
        ("nac --mu-template t.hv", TEMPLATE.replace(":= 5", ":= -5"), 3, "true voxel size"),
        ("nac --mu-template t.hv", TEMPLATE.replace(":= -250", ":= nan"), 3, "first pixel offset (mm) [1]"),
        ("nac --mu-template t.hv", TEMPLATE[:200], 3, "no number for"),
        ("nac.nii --mu-format interfile", "", 2, "--position"),
        ("side --mu-table --override", "", 2, "'HFDR'"),
        ("nac --mu-table --output sct", "", 2, "Add mu"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_wrong_template_or_call_names_its_cause(arguments, header, status, words):
    Path("t.hv").write_text(header)
    write_nifti(empty((0, 0, 500), (2, 2, 2)), Path("far.nii"))
    write_phantom_series(empty(shape=(2, 4, 4)), Path("other"), "ct", exam="other")
    write_asymmetric_nac(Path("side"), PatientPosition="HFDR", SeriesInstanceUID="1.2.3")
    done = run(arguments)
    assert done.returncode == status and words in done.stderr and not Path("out").exists()


def test_a_header_that_an_editor_saved_is_the_same_template():
    Path("t.hv").write_text(TEMPLATE)
    loose = re.sub("first pixel.*\n", "", TEMPLATE).upper().replace(" [", "[").replace(":= 25", ":= { 25 } ; planes")
    Path("edited.txt").write_text(loose, "utf-8-sig", newline="\r\n")
    assert run("nac --mu-template t.hv").returncode == run("nac --mu-template edited.txt").returncode == 0


def test_each_option_makes_another_result_with_the_same_dicom_series():
    Path("t.hv").write_text(TEMPLATE)
    choices = [{}, {"mu_table": True}, {"mu_format": "interfile"}, {"mu_template": "t.hv"}]
    choices.append({"mu_template": api.read_series("nac")})
    reports = [api.run("nac", str(n), outputs="ac,mu", **one).results[0].report for n, one in enumerate(choices)]
    assert len({report["result_id"] for report in reports}) == len(choices)
    assert len({report["outputs"]["ac"]["series_uid"] for report in reports}) == 1
    with pytest.raises(api.Refusal, match="another scan, model or options"):
        api.run("nac", "0", outputs="ac,mu", mu_table=True)
    with pytest.raises(api.Refusal, match="neither True nor False"):
        api.run("nac", "new", outputs="mu", mu_table="no")


def test_the_guides_command_writes_the_file_that_its_next_step_reads():
    guide = (Path(__file__).parents[2] / "docs" / "reconstruction.md").read_text().replace("\\\n", "")
    [command], [read] = re.findall(r"^petac (run .*)", guide, re.M), re.findall(r"--ACF \S+ (\S+)", guide)
    nac = asymmetric_nac()
    write_nifti(Volume(nac.array, grid_around((0, 0, -48), nac.grid.shape, (10, 10, 10)), nac.unit), Path("nac.nii"))
    Path("nac_36.hv").write_text(TEMPLATE)
    assert petac(*command.split()).returncode == 0 and "With the usual table" in Path(read).read_text()
