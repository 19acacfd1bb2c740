"""What cannot be used is refused, with the series, the element and the remedy."""

import re
import shutil
import struct
import tracemalloc
import zipfile
import zlib

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from petac_imaging import limits
from petac_imaging.dicom import Supplied, choose_nac, find_series
from petac_imaging.dicom.conversion import convert
from petac_imaging.dicom.writing.derived import Derivation, write_corrected_pet
from petac_imaging.nifti import read_nifti
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Unit
from tests.support.repackaging import as_enhanced, transcode, zipped
from tests.support.scans import edit_series, read_one, set_attributes, small_series


@pytest.fixture
def nac(tmp_path):
    """Six slices, at z = -100, -97 and so on."""
    return small_series(tmp_path / "nac")


def read(*paths):
    [series] = choose_nac(find_series(paths))
    return series.volume(), series.facts


def assert_refused(path, code, words):
    with pytest.raises(Refusal, match=words) as refused:
        read(path)
    assert refused.value.code == code
    assert not re.search(r"PHANTOM-|Phantom\^|\n", refused.value.message)


def edit_one(folder, **attributes):
    edit_series(folder, lambda dataset, index: set_attributes(dataset, attributes) if index == 2 else None)


@pytest.mark.parametrize(
    ("lost", "counted", "words"),
    [
        ([3], True, r'Series 2 "Phantom PET NAC" has 5 of 6 slices: none at z = -94.0 mm.*\(0020,0032\). Send'),
        ([3], False, "has 5 of 6 slices: none at z = -94.0 mm"),
        ([2, 3, 4], False, "3 of 6 slices: none from z = -97.0 mm to z = -91.0 mm"),
        ([2, 4, 6], False, "3 of 5 slices: none at z = -97.0 mm, the first of 2 gaps"),
        ([1], True, r"5 of the 6 slices that NumberOfSlices \(0054,0081\) gives"),
        ([6], True, "5 of the 6 slices"),
        ([2, 3, 4, 5, 6], False, "single slice"),
    ],
)
def test_missing_slices(nac, lost, counted, words):
    edit_series(nac, NumberOfSlices=6 if counted else None)
    for number in lost:
        (nac / f"{number:04}.dcm").unlink()
    assert_refused(nac, "incomplete_series", words)


def test_a_user_can_vouch_for_fewer_slices_but_for_no_gap_or_other_count(nac):
    whole = read_one(nac).volume().array
    (nac / "0006.dcm").unlink()
    assert_refused(nac, "incomplete_series", "--slices 5")
    assert np.array_equal(read_one(nac).supplied_with(Supplied(slices=5)).volume().array, whole[:5])
    for other in (4, 6):
        assert f"5 slices, and not the {other}" in str(read_one(nac).supplied_with(Supplied(slices=other)).problem())
    (nac / "0003.dcm").unlink()
    assert read_one(nac).supplied_with(Supplied(slices=4)).problem().code == "incomplete_series"


@pytest.mark.parametrize(
    ("uids", "stated", "kept"), [("123456", None, False), ("111222", 6, False), (["", *"11111"], None, True)]
)
def test_frames_of_reference_that_differ_by_slice(nac, tmp_path, uids, stated, kept):
    whole = read_one(nac).volume()
    edit_series(nac, lambda dataset, index: setattr(dataset, "FrameOfReferenceUID", uids[index]))
    series = read_one(nac).supplied_with(Supplied(slices=stated))
    assert np.array_equal(series.volume().array, whole.array)
    paths = write_corrected_pet(whole, series, Derivation("key", "tiny", "1", "a"), tmp_path / "ac").paths
    [written] = {pydicom.dcmread(path).FrameOfReferenceUID for path in paths}
    assert written and (written in list(uids)) == kept


@pytest.mark.parametrize("rescale_type", [None, "HU", "Hounsfield Unit", "US", "MGML", "Z_EFF", "HU_MOD"])
def test_only_hu_are_converted_as_hu(tmp_path, rescale_type):
    series = read_one(small_series(tmp_path / "ct", "ct", RescaleType=rescale_type))
    if rescale_type in (None, "HU", "Hounsfield Unit"):
        assert convert(series, tmp_path / "ct.nii.gz") == "HU"
        assert np.array_equal(read_nifti(tmp_path / "ct.nii.gz", Unit.HU).array, series.volume().array)
    else:
        with pytest.raises(Refusal, match=f'not in HU.*0028,1054.*"{rescale_type}"'):
            convert(series, tmp_path / "ct.nii.gz")


@pytest.mark.parametrize("spare", [bytes(4), b"\xfe\xff\xdd\xe0" + bytes(4), b"junk" * 9])
@pytest.mark.parametrize("within", [True, False])
def test_spare_bytes_after_the_pixels(nac, spare, within):
    whole = read_one(nac).volume().array
    if within:
        edit_series(nac, lambda dataset, _: setattr(dataset, "PixelData", dataset.PixelData + spare))
    else:
        for path in nac.iterdir():
            path.write_bytes(path.read_bytes() + spare)
    assert np.array_equal(read_one(nac).volume().array, whole)


def test_a_duplicate_does_not_make_up_for_a_missing_end(nac):
    shutil.copy(nac / "0001.dcm", nac / "0006.dcm")
    assert_refused(nac, "incomplete_series", "5 of the 6")


@pytest.mark.parametrize("new_uid", [{}, {"SOPInstanceUID": "1.2.3"}])
@pytest.mark.parametrize("difference", [{"RescaleSlope": 7}, {"ImagePositionPatient": [0, 0, -94]}])
def test_two_images_at_one_position(nac, new_uid, difference):
    other = pydicom.dcmread(nac / "0003.dcm")
    other.update(new_uid | difference)
    other.save_as(nac / "other")
    assert_refused(nac, "conflicting_duplicates", "two different images.*z = -94.0 mm")


@pytest.mark.parametrize("later", [{"AcquisitionTime": "110500"}, {"FrameReferenceTime": 9e5}])
def test_a_static_series_that_repeats_positions_at_other_times_is_refused_even_with_equal_pixels(nac, later):
    edit_series(shutil.copytree(nac, nac.parent / "later"), **later)
    assert_refused(nac.parent, "dynamic_series", "2 times.*neither DYNAMIC nor GATED.*static")


def test_an_enhanced_image_with_two_time_points(nac):
    def two_time_points(dataset, _):
        frames = sorted(
            dataset.PerFrameFunctionalGroupsSequence,
            key=lambda one: one.PlanePositionSequence[0].ImagePositionPatient[2],
        )
        for early, late in zip(frames[:3], frames[3:], strict=True):
            late.PlanePositionSequence = early.PlanePositionSequence
            late.FrameContentSequence[0].TemporalPositionIndex = 2

    as_enhanced(nac)
    edit_series(nac, two_time_points)
    assert read_one(nac).time_frames.count == 2
    with pytest.raises(Refusal, match="is dynamic, with 2 volumes"):
        read_one(nac).volume()


@pytest.mark.parametrize(
    ("attributes", "code", "words"),
    [
        ({"SeriesType": ["DYNAMIC", "IMAGE"], "NumberOfTimeSlices": 4}, "incomplete_series", "1 of its 4 time frames"),
        ({"SeriesType": ["GATED", "IMAGE"], "NumberOfTimeSlots": 8}, "incomplete_series", "1 of its 8 gates"),
        ({"ImageOrientationPatient": [1, 0, 0, 1, 0, 0]}, "bad_geometry", "0020,0037"),
        ({"PixelSpacing": [400, 400]}, "bad_geometry", "true voxel size"),
        ({"Rows": 60000, "Columns": 60000}, "too_large", "limit of 2,048 rows"),
        ({"NumberOfFrames": 2_000_000}, "too_large", "10,000 slices"),
        ({"NumberOfSlices": 9000, "Rows": 2000, "Columns": 2000}, "too_large", "1,000,000,000 voxels"),
    ],
)
def test_faults_of_a_whole_series(nac, attributes, code, words):
    edit_series(nac, **attributes)
    assert_refused(nac, code, f'Series 2 "Phantom PET NAC".*{words}')


@pytest.mark.parametrize(
    ("attributes", "code", "words"),
    [
        ({"PatientID": "another"}, "mixed_patients", "0010,0020"),
        ({"PatientName": "An^Other"}, "mixed_patients", "0010,0010"),
        ({"FrameOfReferenceUID": "1.2"}, "mixed_series", "0020,0052.*--slices 6"),
        ({"Columns": 11}, "truncated_file", "7FE0,0010"),
        ({"Rows": 9, "Columns": 11}, "truncated_file", "7FE0,0010"),
        ({"PixelSpacing": [4, 4]}, "mixed_series", "0028,0030"),
        ({"ImageOrientationPatient": [-1, 0, 0, 0, 1, 0]}, "mixed_series", "0020,0037"),
        ({"Units": "PROPCNTS"}, "mixed_series", "0054,1001"),
        ({"ImagePositionPatient": [-21, -17, -94]}, "sheared_series", "sheared.*0020,0032.*z = -94.0 mm"),
        ({"ImagePositionPatient": [-31, -17, -92.5]}, "uneven_spacing", "unevenly.*0020,0032"),
        ({"ImagePositionPatient": None}, "bad_element", "0020,0032.*image 3"),
        ({"RescaleSlope": "NaN"}, "bad_element", "non-finite.*0028,1053.*image 3"),
        ({"RescaleIntercept": "inf"}, "bad_element", "0028,1052"),
        ({"RescaleSlope": None}, "bad_element", "0028,1053"),
        ({"RescaleSlope": 0}, "bad_element", "0028,1053"),
        ({"RescaleSlope": "1e38"}, "non_finite", "z = -94.0 mm.*0028,1053"),
        ({"Rows": 8}, "truncated_file", "7FE0,0010.*image 3"),
        ({"PixelData": None}, "truncated_file", "7FE0,0010"),
    ],
)
def test_faults_of_one_slice(nac, attributes, code, words):
    edit_one(nac, **attributes)
    assert_refused(nac, code, f'Series 2 "Phantom PET NAC".*{words}')


def test_what_only_looks_like_a_fault(nac):
    def bed_positions(dataset, index):
        dataset.ImagePositionPatient[2] += [0, 0.08, 0, -0.02, 0, 0][index]
        dataset.FrameReferenceTime, dataset.AcquisitionTime = 1000 * index, f"110{index}"

    edit_series(nac, bed_positions, NumberOfTimeSlices=2)
    assert read_one(nac).problem() is None
    edit_series(nac, SeriesType=["DYNAMIC", "IMAGE"], NumberOfTimeSlices=1)
    assert read_one(nac).problem() is None


def test_floating_point_pixels_must_be_finite(nac):
    def as_floats(dataset, index):
        dataset.FloatPixelData = np.full((10, 12), np.nan if index == 4 else 1, "<f4").tobytes()

    edit_series(nac, as_floats, PixelData=None, BitsAllocated=32, BitsStored=None)
    assert_refused(nac, "non_finite", "z = -88.0 mm")


@pytest.mark.parametrize("encoding", [None, "deflate", "rle", "jpeg lossless"])
def test_a_last_slice_cut_anywhere_is_noticed_from_headers_alone(nac, encoding):
    edit_series(nac, NumberOfSlices=None)
    if encoding:
        transcode(nac, encoding)
    whole = (nac / "0006.dcm").read_bytes()
    for length in range(0, len(whole) - 8, 41):
        (nac / "0006.dcm").write_bytes(whole[:length])
        assert read_one(nac).problem().code == "truncated_file", length


@pytest.mark.parametrize("encoding", ["rle", "jpeg lossless", "jpeg-ls", "jpeg 2000"])
def test_damaged_compressed_pixels(tmp_path, encoding):
    nac = small_series(tmp_path, shape=(3, 40, 40))
    transcode(nac, encoding)
    dataset = pydicom.dcmread(nac / "0001.dcm")
    frame = next(pydicom.encaps.generate_frames(dataset.PixelData))
    other_size = frame.replace(b"\0\x28", b"\xff\xff", 2) if encoding != "rle" else bytes(len(frame))
    for damaged in (frame[: len(frame) // 2], other_size):
        dataset.PixelData = pydicom.encaps.encapsulate([damaged])
        dataset.save_as(nac / "0001.dcm")
        assert_refused(nac, "damaged_pixels", "7FE0,0010.*image 1")


def test_a_frame_that_crashes_the_codec_is_only_refused(tmp_path):
    nac = small_series(tmp_path, shape=(2, 40, 40))
    transcode(nac, "jpeg lossless")
    data = bytearray((nac / "0001.dcm").read_bytes())
    data[data.index(b"\xff\xc3\0\x0b") + 4] = 99  # the precision, on which gdcm crashes
    (nac / "0001.dcm").write_bytes(data)
    assert_refused(nac, "damaged_pixels", "7FE0,0010.*image 1")


def test_an_unsupported_transfer_syntax(nac):
    transcode(nac, "jpeg lossless")
    for path in nac.iterdir():
        path.write_bytes(path.read_bytes().replace(b"10008.1.2.4.70", b"10008.1.2.4.51"))
    assert_refused(nac, "unsupported_transfer_syntax", "0002,0010.*JPEG Extended")


@pytest.fixture(scope="module")
def fuzzed(tmp_path_factory):
    return small_series(tmp_path_factory.mktemp("fuzzed"), shape=(2, 2, 2))


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(128, 1500), st.integers(0, 255)), min_size=1, max_size=8))
def test_any_damage_to_a_header_gives_a_volume_or_a_refusal(fuzzed, changes):
    whole = (fuzzed / "0001.dcm").read_bytes()
    damaged = bytearray(whole)
    for place, byte in changes:
        damaged[place % len(whole)] = byte
    (fuzzed / "0001.dcm").write_bytes(damaged)
    try:
        assert np.isfinite(read_one(fuzzed).volume().array).all()
    except Refusal as refusal:
        assert refusal.message.endswith(".")
    finally:
        (fuzzed / "0001.dcm").write_bytes(whole)


def test_a_total_body_scan_is_well_within_the_limits():
    limits.check_shape((4 * 1000, 440, 440), "It")
    assert limits.MAX_UNPACKED_BYTES > 50 * 440 * 440 * 1000 * 2


def test_a_deflated_file_is_never_inflated_whole(nac):
    transcode(nac, "deflate")
    data = (nac / "0001.dcm").read_bytes()
    meta_end = 144 + struct.unpack_from("<L", data, 140)[0]
    packer = zlib.compressobj(1, wbits=-15)
    packed = packer.compress(struct.pack("<HH2s2xL", 8, 1, b"OB", 2**31))
    packed += b"".join(packer.compress(bytes(2**20)) for _ in range(200)) + packer.flush()
    (nac / "0001.dcm").write_bytes(data[:meta_end] + packed)
    tracemalloc.start()
    assert_refused(nac, "truncated_file", "damaged")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * 2**20


def head(tag, vr, length=0xFFFFFFFF):
    return struct.pack("<HH", tag >> 16, tag & 0xFFFF) + (vr and vr + bytes(2)) + struct.pack("<L", length)


def sized(tag, vr, value):
    return head(tag, vr, len(value)) + value


FRAMES, SHARED, MAPPINGS, PRIVATE, ITEM = 0x52009230, 0x52009229, 0x00409096, 0x52011001, 0xFFFEE000
EMPTY_ITEM, SEQUENCE_END = head(ITEM, b"", 0), head(0xFFFEE0DD, b"", 0)
EMPTY_ELEMENT = b"\x01\x52\x02\x10LO\0\0"
BOMBS = {
    "frames": lambda: sized(FRAMES, b"SQ", EMPTY_ITEM * 4_000_000),
    "frames of undefined length": lambda: head(FRAMES, b"SQ") + EMPTY_ITEM * 4_000_000 + SEQUENCE_END,
    "private items": lambda: head(PRIVATE, b"UN") + EMPTY_ITEM * 4_000_000 + SEQUENCE_END,
    "elements": lambda: EMPTY_ELEMENT * 4_000_000,
    "elements in a frame": lambda: sized(FRAMES, b"SQ", sized(ITEM, b"", EMPTY_ELEMENT * 4_000_000)),
    "nesting": lambda: (head(PRIVATE, b"SQ") + head(ITEM, b"")) * 1_000_000,
    "a shared sequence, read for each frame": lambda: (
        sized(SHARED, b"SQ", sized(ITEM, b"", sized(MAPPINGS, b"SQ", EMPTY_ITEM * 9000)))
        + sized(FRAMES, b"SQ", EMPTY_ITEM * 9000)
    ),
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_huge_sequences_are_refused_in_little_memory(nac, monkeypatch, bomb):
    monkeypatch.setattr("petac_imaging.dicom.files.elements.MAX_PARSING_STEPS", 100_000)  # spares the test seconds
    as_enhanced(nac)
    dataset = pydicom.dcmread(nac / "enhanced.dcm")
    set_attributes(dataset, dict.fromkeys(["PerFrameFunctionalGroupsSequence", "PixelData"]))
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.DeflatedExplicitVRLittleEndian
    dataset.save_as(nac / "enhanced.dcm")
    data = (nac / "enhanced.dcm").read_bytes()
    meta_end = 144 + struct.unpack_from("<L", data, 140)[0]
    body = zlib.decompress(data[meta_end:], -15) + BOMBS[bomb]() + sized(0x7FE00010, b"OW", bytes(1440))
    (nac / "enhanced.dcm").write_bytes(data[:meta_end] + zlib.compress(body, 1, wbits=-15))
    tracemalloc.start()
    assert_refused(nac, "too_large", "Series 2.*header has.*one file a slice")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * 2**20


def test_a_zip_that_declares_too_much_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "large.zip", "w") as archive:
        archive.writestr("image", b"")
        archive.getinfo("image").file_size = limits.MAX_UNPACKED_BYTES + 1
    assert_refused(tmp_path / "large.zip", "too_large", "32 GiB")


def test_too_many_files(nac, tmp_path, monkeypatch):
    archive = zipped(nac, tmp_path / "nac.zip")
    for path in (nac, archive):
        with pytest.raises(Refusal, match="limit of 5 files"):
            find_series([path], max_files=5)
    monkeypatch.setattr("petac_imaging.dicom.files.walk.MAX_FILES", 4)
    assert_refused(archive, "too_large", "limit of 4 files")


def test_bad_zips(nac, tmp_path):
    archive = zipped(nac, tmp_path / "nac.zip")
    whole = archive.read_bytes()
    archive.write_bytes(whole[:-200])
    assert_refused(archive, "bad_zip", "cut short")
    archive.write_bytes(re.sub(rb"(PK\x01\x02....).", lambda entry: entry[1] + b"\1", whole, flags=re.S))
    assert_refused(archive, "bad_zip", "password")
    for _ in range(4):
        with zipfile.ZipFile(archive, "w") as outer:
            outer.writestr("inner.zip", whole)
        whole = archive.read_bytes()
    assert_refused(archive, "bad_zip", "inside 3 others")


def test_a_flipped_bit_in_a_zip_is_caught_by_its_checksum(tmp_path):
    nac = small_series(tmp_path / "nac", shape=(2, 200, 200))
    with zipfile.ZipFile(tmp_path / "nac.zip", "w") as archive:
        for path in nac.iterdir():
            archive.writestr(path.name, path.read_bytes())
    data = bytearray((tmp_path / "nac.zip").read_bytes())
    data[70_000] ^= 1
    (tmp_path / "nac.zip").write_bytes(data)
    assert_refused(tmp_path / "nac.zip", "damaged_pixels", "Send the series again")
