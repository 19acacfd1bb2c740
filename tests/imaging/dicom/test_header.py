"""Our header reader gives what `pydicom.dcmread` gives, element by element."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid
from pydicom.multival import MultiValue

from petac_imaging.dicom import File
from petac_imaging.dicom.files.part10 import parse
from tests.support.repackaging import ENCODINGS, as_enhanced, transcode
from tests.support.scans import small_series

pytestmark = pytest.mark.filterwarnings("ignore")
NUMBERS = {"DS", "IS", "US", "SS", "UL", "SL", "FL", "FD"}
TEXTS = {"AE", "AS", "CS", "DA", "DT", "LO", "LT", "PN", "SH", "ST", "TM", "UC", "UI", "UR", "UT"}


def assert_same(ours, theirs):
    """Return the number of values that were compared."""
    assert list(ours.elements) == list(theirs.keys())
    count = 0
    for element in theirs:
        tag, value = int(element.tag), element.value
        values = list(value) if isinstance(value, MultiValue | list) else [] if element.is_empty else [value]
        # Unlike pydicom, we know no VR of a private element or a group length.
        vr_unknown = ours.elements[tag].vr in (None, "UN") and not pydicom.datadict.dictionary_has_tag(tag)
        if element.VR == "SQ":
            if not vr_unknown or ours.elements[tag].undefined_length:
                count += sum(assert_same(*pair) for pair in zip(ours.all_items(tag), value, strict=True))
        elif element.VR in NUMBERS and (element.VR in ("DS", "IS") or not vr_unknown):
            signed_or_not = ours.elements[tag].vr is None and element.VR == "SS"  # none of those is read
            if len(ours.elements[tag].value) <= 1024 and not signed_or_not:
                assert ours.numbers(tag) == tuple(map(float, values)), element.tag
                count += 1
        elif element.VR in TEXTS:
            texts = [part.strip() for one in values for part in str(one).split("\\")]
            assert [text.rstrip("=") for text in ours.texts(tag)] == (texts if texts != [""] else []), element.tag
            count += 1
        elif element.VR in ("OB", "OW", "UN"):
            assert ours.elements[tag].value == (value or b"")
            count += 1
    return count


def assert_file(path):
    parsed, theirs = parse(File.at(path)), pydicom.dcmread(path, force=True, stop_before_pixels=True)
    if parsed.pixels and theirs.file_meta.get("TransferSyntaxUID") in uid.UncompressedTransferSyntaxes:
        assert parsed.body.read(parsed.pixels.offset, parsed.pixels.length) == pydicom.dcmread(path).PixelData
    assert_same(parsed.meta, theirs.file_meta)
    return assert_same(parsed.header, theirs)


def test_real_files(shared_data):
    first_and_last = {}
    for path in sorted(shared_data.rglob("*.dcm")):
        first_and_last.setdefault(path.parent, [path, path])[1] = path
    assert len(first_and_last) > 20
    for paths in first_and_last.values():
        assert all(assert_file(path) > 20 for path in paths)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_an_enhanced_image_as_dcmtk_encodes_it(tmp_path, encoding):
    as_enhanced(small_series(tmp_path, shape=(3, 40, 40)))
    transcode(tmp_path, encoding)
    assert assert_file(tmp_path / "enhanced.dcm") > 60


@pytest.mark.parametrize(
    "name",
    [
        "CT_small.dcm",
        "MR_small_bigendian.dcm",
        "image_dfl.dcm",
        "rtplan.dcm",
        "test-SR.dcm",
        "liver_1frame.dcm",
        "nested_priv_SQ.dcm",
        "priv_SQ.dcm",
        "UN_sequence.dcm",
        "SC_rgb_jpeg.dcm",
        "examples_overlay.dcm",
    ],
)
def test_the_odd_files_that_come_with_pydicom(name):
    assert assert_file(Path(pydicom.__file__).parent / "data" / "test_files" / name)


words = st.text("AbÄß 7", max_size=9)
VALUES = {
    "SeriesDescription": words,
    "PatientName": words.map(lambda word: f"{word}^x"),
    "ImageType": st.lists(st.sampled_from(["ORIGINAL", "A", ""]), max_size=3),
    "SeriesInstanceUID": st.sampled_from(["1.2", "1.23", ""]),
    "PixelSpacing": st.lists(st.floats(-1e9, 1e9).map("{:.6g}".format), max_size=3),
    "InstanceNumber": st.integers(-(2**31), 2**31 - 1) | st.none(),
    "Rows": st.integers(0, 2**16 - 1),
    "RealWorldValueSlope": st.floats(allow_nan=False, allow_infinity=False),
    # Bytes that look like delimiters, and a length whose first two bytes look like a VR.
    "EncapsulatedDocument": st.sampled_from([b"", b"\xfe\xff\xdd\xe0\0\0\0\0", b"\xfe\xff\x0d\xe0", bytes(0x4142)]),
}


@st.composite
def datasets(draw, depth=0):
    dataset = pydicom.Dataset()
    dataset.Modality = "PT"
    dataset.update(draw(st.fixed_dictionaries({}, optional=VALUES)))
    for keyword in ("ContentSequence", "ReferencedImageSequence")[: 3 - depth]:
        if draw(st.booleans()):
            setattr(dataset, keyword, draw(st.lists(datasets(depth + 1) | st.builds(pydicom.Dataset), max_size=2)))
            dataset[keyword].is_undefined_length = draw(st.booleans())
            for item in dataset[keyword].value:
                item.is_undefined_length_sequence_item = draw(st.booleans())
    return dataset


@settings(max_examples=100)
@given(datasets(), st.sampled_from(uid.UncompressedTransferSyntaxes), st.sampled_from(["ISO_IR 100", "ISO_IR 192"]))
def test_generated_files(dataset, syntax, character_set):
    dataset.update({"SpecificCharacterSet": character_set, "SOPClassUID": "1.2", "SOPInstanceUID": "1.3"})
    dataset.add_new("PixelData", "OW", b"1234")
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    with TemporaryDirectory() as scratch:
        pydicom.dcmwrite(Path(scratch, "file"), dataset, enforce_file_format=True)
        assert assert_file(Path(scratch, "file")) >= 4
