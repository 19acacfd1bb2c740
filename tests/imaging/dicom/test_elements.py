"""What was read before never changes what is read now."""

import pydicom
from hypothesis import given
from hypothesis import strategies as st
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset

from petac_imaging.dicom.files.elements import Splitter
from petac_imaging.dicom.files.header import Header

PIXELS = 0x7FE00010
words = st.sampled_from(["", "AB", "AC", "ABCD"])
slices = st.tuples(words, words, st.lists(words, max_size=2))


def encoded(name, label, drugs, implicit):
    dataset = pydicom.Dataset()
    dataset.Modality, dataset.PatientName, dataset.ImageComments = "PT", name, label
    dataset.RadiopharmaceuticalInformationSequence = [pydicom.Dataset() for _ in drugs]
    dataset["RadiopharmaceuticalInformationSequence"].is_undefined_length = True
    for item, drug in zip(dataset.RadiopharmaceuticalInformationSequence, drugs, strict=True):
        item.Radiopharmaceutical = drug
    dataset.add_new(PIXELS, "OW", b"1234")
    stream = DicomBytesIO()
    stream.is_little_endian, stream.is_implicit_VR = True, implicit
    write_dataset(stream, dataset)
    return stream.getvalue()


@given(st.lists(st.tuples(slices, st.booleans(), st.integers(0, 120)), min_size=2, max_size=5))
def test_each_file_gives_its_own_values_also_after_one_that_was_cut_short(files):
    split = Splitter(until=PIXELS.__eq__)
    for (name, label, drugs), implicit, cut in files:
        data = encoded(name, label, drugs, implicit)
        split(data[:cut], 0, True)
        elements, _, stop, _ = split(data, 0, True)
        header = Header(elements)
        assert (header.text("PatientName"), header.text("ImageComments")) == (name, label)
        assert [
            one.text("Radiopharmaceutical") for one in header.items("RadiopharmaceuticalInformationSequence")
        ] == drugs
        assert data[stop.value_offset :][: stop.length] == b"1234"
