"""One scan, one right series, however it arrives. Each case runs by each way in, against a real archive."""

from itertools import count, groupby

import numpy as np
import pydicom
import pytest
from pydicom import uid

from petac_worker.pipeline.process import process
from tests.support.archives import CStoreArchive, StowArchive
from tests.support.caller import Caller
from tests.support.processes import wait_until
from tests.support.scans import read_one
from tests.support.studies import tiny_study
from tests.support.tiny_scans import tiny_scan, variant, voxels

QUIET, STALL, DAYS = 31, 3601, 86_400
WRONG, RIGHT = ({"PatientName": name, "PatientID": name} for name in ("WRONG", "RIGHT"))


class Hospital:
    """A sender, petac and an archive. The worker and the courier take every chance to run ahead of the sender."""

    def __init__(self, way, local, port, archive, folder):
        self.way, self.local, self.port, self.archive = way, local, port, archive
        self.folders = (folder / str(number) for number in count())

    def variant(self, files, **changes):
        return variant(files, next(self.folders), **changes)

    def send(self, files, between=lambda: None):
        if self.way == "c-store":
            for syntax, some in groupby(files, lambda file: pydicom.dcmread(file).file_meta.TransferSyntaxUID):
                caller = Caller(self.port).associated(syntaxes=syntax)
                for file in some:
                    assert caller.status(file) == 0
                    between()
                caller.release()
                wait_until(lambda: not self.local.site.open_transfers)
        else:
            for some in [files] if self.way == "stow" else [[file] for file in files]:
                assert self.local.stow(some).status_code == 200
                between()

    def hurry(self, seconds=0):
        self.local.wait(seconds)
        self.local.work()
        self.local.deliver_now()

    def pause(self):
        self.hurry(QUIET)

    def series(self):
        """What the archive holds, in the order of arrival. It keeps the first copy of each UID."""
        held = {}
        for dataset in self.archive.stored:
            held.setdefault(dataset.SeriesInstanceUID, {}).setdefault(dataset.SOPInstanceUID, dataset)
        return [list(instances.values()) for instances in held.values()]

    def assert_newest_is(self, files, same_uids=True):
        """The archive's newest series is what `petac run` gives, and the job names every other as superseded."""
        site, folder = self.local.site, next(self.folders)
        process(read_one(*files), self.local.runner.model(site.settings.model), folder)
        expected = list(map(pydicom.dcmread, sorted((folder / "ac").iterdir())))
        *older, newest = self.series()
        np.testing.assert_array_equal(voxels(newest), voxels(expected))
        for keyword in ("PatientID", "PatientWeight", "AccessionNumber", *["SOPInstanceUID"] * same_uids):
            assert [one.get(keyword) for one in newest] == [one.get(keyword) for one in expected]
        [job] = [job for job in self.local.jobs() if not job["superseded_by"]]
        assert [(one["status"], one["images_arrived"]) for one in job["deliveries"]] == [("delivered", len(expected))]
        assert [(one["destination"], one["series_uid"], one["images"]) for one in job["superseded_series"]] == [
            ("pacs", series[0].SeriesInstanceUID, len(series)) for series in older
        ]

    def assert_only(self, files):
        self.assert_newest_is(files)
        assert len(self.series()) == 1


@pytest.fixture(params=["stow", "stow, one a request", "c-store"])
def hospital(request, make_site, open_port, tmp_path):
    with (CStoreArchive if request.param == "c-store" else StowArchive)() as archive:
        local = make_site(
            dicom={"port": 0, "callers": {"SCANNER": "127.0.0.1"}},
            destinations={"pacs": archive.destination | {"research": True}},
            rules=[{"send_to": ["pacs"]}],
        )
        port = open_port(local) if request.param == "c-store" else None
        yield Hospital(request.param, local, port, archive, tmp_path / "variants")


@pytest.mark.parametrize("again", [{"syntax": uid.ImplicitVRLittleEndian}, {"new_uids": True}], ids=["syntax", "uid"])
def test_one_slice_and_then_the_series_packaged_otherwise_give_one_result(hospital, scan, again):
    hospital.send(scan[2:3])
    hospital.send(hospital.variant(scan, **again))
    hospital.pause()
    hospital.send(hospital.variant(scan, **again) + scan)
    hospital.pause()
    hospital.assert_only(scan)
    assert (len(hospital.local.jobs()), len(hospital.archive.stored)) == (1, 6)


@pytest.mark.parametrize("gated", [False, True], ids=["dynamic", "gated"])
def test_frames_that_come_with_pauses_give_one_series_and_a_corrected_frame_another(hospital, tmp_path, gated):
    study = tiny_study(tmp_path / "study", gated=gated)
    for some in (study[6:12], study[:6], study[12:]):
        assert hospital.series() == []
        hospital.send(some)
        hospital.pause()
    hospital.assert_only(study)
    assert len(hospital.archive.stored) == 18
    corrected = hospital.variant(study[:6], RescaleSlope=1) + study[6:]
    hospital.send(corrected)
    hospital.pause()
    hospital.assert_newest_is(corrected)
    assert len(hospital.series()) == 2


def test_a_compressed_repeat_is_a_repeat(hospital, scan):
    hospital.send(scan[:2] + hospital.variant(scan[1:], syntax=uid.RLELossless))
    hospital.pause()
    hospital.assert_only(scan)


def test_the_right_patient_supersedes_the_wrong_one_and_so_does_correcting_back(hospital, scan):
    wrong, right = hospital.variant(scan, **WRONG), hospital.variant(scan, **RIGHT)
    for turn, files in enumerate((right, wrong, right, right)):
        hospital.send(files, between=hospital.hurry)
        hospital.pause()
        hospital.assert_newest_is(files, same_uids=turn < 2)
    assert [series[0].PatientID for series in hospital.series()] == ["RIGHT", "WRONG", "RIGHT"]


def test_the_wrong_patient_never_follows_the_right_one_into_an_archive_that_was_down(hospital, scan):
    hospital.archive.kill()
    hospital.send(hospital.variant(scan, **WRONG))
    hospital.pause()
    hospital.send((right := hospital.variant(scan, **RIGHT))[:1])
    hospital.archive.start()
    hospital.hurry(700)
    hospital.send(right[1:])
    hospital.hurry(700)
    hospital.assert_only(right)
    new, old = hospital.local.jobs()
    assert (old["superseded_by"], old["deliveries"][0]["status"]) == (new["id"], "cancelled")
    assert hospital.local.client.post(f"/v1/jobs/{old['id']}/retry").json()["code"] == "nothing_to_retry"


def test_the_last_slices_at_the_old_weight_and_then_all_at_the_new_give_the_new(hospital, scan):
    hospital.send(scan[3:])
    heavier = hospital.variant(scan, PatientWeight=91)
    hospital.send(heavier[:3])
    hospital.pause()  # six of six slices are there, of two weights
    hospital.send(heavier[3:])
    hospital.pause()
    hospital.assert_only(heavier)
    assert {one.PatientWeight for one in hospital.archive.stored} == {91}


def test_more_slices_than_the_header_counts_give_one_series(hospital, tmp_path):
    files = tiny_scan(tmp_path / "scan", slices=7, NumberOfSlices=3)
    # An association holds the result back however long it pauses. Requests have only quiet_s.
    hospital.send(files, between=lambda: hospital.hurry(100 if hospital.way == "c-store" else 10))
    assert hospital.archive.stored == []
    hospital.pause()
    hospital.assert_only(files)
    assert len(hospital.local.jobs()) == 1


def test_an_uncounted_series_that_goes_on_after_a_long_pause_supersedes_its_first_part(hospital, tmp_path):
    files = tiny_scan(tmp_path / "scan", NumberOfSlices=None)
    for part in (files[:3], files[3:]):
        hospital.send(part)
        hospital.pause()
    hospital.assert_newest_is(files)
    assert list(map(len, hospital.series())) == [3, 6]


@pytest.mark.parametrize("correction", [RIGHT, {"gain": 3}, RIGHT | {"new_uids": True}], ids=["name", "values", "uids"])
def test_an_uncounted_series_can_be_corrected_after_its_delivery(hospital, tmp_path, correction):
    files = tiny_scan(tmp_path / "scan", NumberOfSlices=None)
    corrected = hospital.variant(files, **correction)
    for part in (files, corrected[:3], corrected[3:]):
        hospital.send(part)
        hospital.pause()
    hospital.assert_newest_is(corrected)
    assert list(map(len, hospital.series())) == [6, 6]


def test_a_correction_that_leaves_some_slices_as_they_were_is_whole(hospital, scan):
    hospital.send(scan)
    hospital.pause()
    corrected = [*scan[:3], *hospital.variant(scan[3:4], gain=3), *scan[4:]]
    hospital.send(corrected)
    hospital.pause()
    hospital.assert_newest_is(corrected)


@pytest.mark.parametrize("correction", [{"gain": 3}, {"PatientWeight": 91}], ids=["values", "weight"])
def test_a_correction_that_is_given_up_halfway_fails_and_is_never_mixed_with_the_old(hospital, scan, correction):
    hospital.send(scan)
    hospital.pause()
    hospital.send((corrected := hospital.variant(scan, **correction))[:4])
    hospital.hurry(STALL)
    job = hospital.local.jobs()[0]
    assert (job["error"]["code"], len(job["superseded_series"])) == ("incomplete_series", 1)
    assert len(hospital.series()) == 1
    hospital.send(corrected)
    hospital.pause()
    hospital.assert_newest_is(corrected)


def test_slices_of_two_weights_fail_until_the_series_is_sent_again(hospital, scan):
    hospital.send(scan[:3] + hospital.variant(scan[3:], PatientWeight=91))
    hospital.hurry(STALL)
    assert [job["error"]["code"] for job in hospital.local.jobs()] == ["mixed_series"]
    hospital.send(scan)
    hospital.pause()
    hospital.assert_only(scan)


def test_a_second_time_point_is_never_taken_for_a_correction(hospital, scan):
    hospital.send(scan + hospital.variant(scan, gain=3, new_uids=True, AcquisitionTime="111000"), hospital.hurry)
    hospital.pause()
    assert ([job["error"]["code"] for job in hospital.local.jobs()], hospital.series()) == (["dynamic_series"], [])
    hospital.send(scan)
    hospital.pause()
    hospital.assert_only(scan)


def test_another_element_gives_a_new_series_only_if_the_result_shows_it(hospital, scan):
    for files in (scan, hospital.variant(scan, RetrieveAETitle="PACS")):
        hospital.send(files)
        hospital.pause()
        hospital.assert_only(scan)
    hospital.send(files := hospital.variant(scan, AccessionNumber="A2"))
    hospital.pause()
    hospital.assert_newest_is(files)


def test_a_correction_after_the_images_were_erased_still_names_the_old_series(hospital, scan):
    hospital.send(hospital.variant(scan, **WRONG))
    hospital.pause()
    hospital.hurry(8 * DAYS)
    assert hospital.local.jobs()[0]["erased"]
    hospital.send(right := hospital.variant(scan, **RIGHT))
    hospital.pause()
    hospital.assert_newest_is(right)


def test_an_archive_that_has_the_images_already_counts_as_delivered(hospital, scan):
    hospital.send(scan)
    hospital.pause()
    hospital.local.client.delete(f"/v1/jobs/{hospital.local.jobs()[0]['id']}").raise_for_status()
    hospital.archive.refuses_copies = True
    hospital.send(scan)
    hospital.pause()
    hospital.assert_only(scan)
    assert len(hospital.archive.stored) == 6


@pytest.mark.parametrize("stop", ["cancel", "delete", "correct"])
def test_a_delivery_stops_when_told_and_says_how_many_images_arrived(hospital, scan, monkeypatch, stop):
    monkeypatch.setattr("petac_jobs.delivery.stow.IMAGES_PER_REQUEST", 2)
    local, right = hospital.local, hospital.variant(scan, **RIGHT)
    hospital.send(scan)
    path = f"/v1/jobs/{local.jobs()[0]['id']}"
    actions = {
        "cancel": lambda: local.client.post(f"{path}/cancel"),
        "delete": lambda: local.client.delete(path),
        "correct": lambda: hospital.send(right),
    }
    hospital.archive.after_storing = lambda: len(hospital.archive.stored) == 4 and actions[stop]()
    hospital.pause()
    [delivery] = local.client.get(path).json()["deliveries"]
    assert (delivery["status"], delivery["images_arrived"], delivery["images_total"]) == ("cancelled", 4, 6)
    assert ("4 of 6 images" in delivery["detail"], len(hospital.archive.stored)) == (True, 4)
    if stop == "cancel":
        local.client.post(f"{path}/retry")
        hospital.pause()
        hospital.assert_only(scan)
        assert len(hospital.archive.stored) == 6
    elif stop == "correct":
        hospital.pause()
        hospital.assert_newest_is(right)
