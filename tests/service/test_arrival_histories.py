"""The rule of docs/states.md, held against histories that hypothesis draws."""

import shutil
from functools import cache
from itertools import count
from pathlib import Path

import numpy as np
import pydicom
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from petac_jobs.receiving import Transfer
from petac_jobs.reconciler import Reconciler
from petac_jobs.store.audit import Actor
from petac_service.uploads.pushed import examine, take_pushed
from tests.support.archives import StowArchive
from tests.support.local_site import LocalSite
from tests.support.tiny_scans import tiny_scan, variant, voxels

SLICES, QUIET_S = 5, 30
VERSIONS = st.sampled_from([("A", 70, 1), ("A", 70, 3), ("A", 91, 1), ("B", 70, 1)])  # patient, weight, gain
PACKAGINGS = st.sampled_from(["explicit", "implicit", "new uids"])
ORDERS = st.permutations(range(SLICES))


def test_whatever_the_history_the_archive_gets_the_final_series_and_nothing_mixed(tmp_path, tiny_model):
    scan, folders = tiny_scan(tmp_path / "scan", slices=SLICES), (tmp_path / str(number) for number in count())

    @cache
    def files_of(version, packaging, stated_count):
        patient, weight_kg, gain = version
        syntax = pydicom.uid.ImplicitVRLittleEndian if packaging == "implicit" else None
        header = {"PatientID": patient, "PatientWeight": weight_kg, "NumberOfSlices": stated_count}
        return variant(scan, next(folders), gain, syntax, packaging == "new uids", **header)

    with StowArchive() as archive:

        class Machine(History):
            def __init__(self):
                destinations = {"pacs": archive.destination | {"research": True}}
                local = LocalSite(next(folders), tiny_model, destinations=destinations, rules=[{"send_to": ["pacs"]}])
                super().__init__(local, archive, files_of)

        run_state_machine_as_test(Machine, settings=settings(max_examples=25, stateful_step_count=30))


class History(RuleBasedStateMachine):
    """A sender makes passes over a series. It may give one up for another, and it finishes the last."""

    def __init__(self, local, archive, files_of):
        super().__init__()
        self.local, self.archive, self.files_of = local, archive, files_of
        archive.stored, archive.reply = [], None
        self.association, self.silent_s, self.version = None, 0, None
        self.unfinished = set()  # the versions that were sent in part since the last whole pass
        self.sent_whole = False
        self.delivered = []

    @initialize(stated_count=st.sampled_from([SLICES, 3, None]), version=VERSIONS, order=ORDERS, packaging=PACKAGINGS)
    def begin(self, stated_count, version, order, packaging):
        self.stated_count, self.packaging = stated_count, packaging
        self.begin_a_pass(version, order, packaging, 1)

    @rule(version=VERSIONS, order=ORDERS, packaging=PACKAGINGS, slices=st.integers(1, SLICES))
    def begin_a_pass(self, version, order, packaging, slices):
        # Nothing can tell the rest of a series from a correction that changes only values, and begins with that rest.
        if any(other[:2] == version[:2] and other != version for other in self.unfinished):
            return
        if (packaging == "new uids") != (self.packaging == "new uids"):
            self.close_the_association()  # within one, they would be two images at one place
        self.version, self.packaging, self.waiting, self.sent = version, packaging, list(order), []
        self.go_on(slices, "one request")

    @precondition(lambda self: self.waiting)
    @rule(slices=st.integers(1, SLICES), way=st.sampled_from(["one request", "a request each", "association"]))
    def go_on(self, slices, way):
        some, self.waiting = self.waiting[:slices], self.waiting[slices:]
        self.sent += some
        self._send(some, way)
        self.unfinished = self.unfinished | {self.version} if self.waiting else set()
        self.sent_whole |= not self.waiting

    @precondition(lambda self: not self.unfinished)
    @rule(order=ORDERS, slices=st.integers(1, SLICES - 1))
    def begin_to_correct_the_values_and_pause(self, order, slices):
        """No header shows this mixture, and chance alone seldom draws it."""
        patient, weight_kg, gain = self.version
        self.begin_a_pass((patient, weight_kg, 3 if gain == 1 else 1), order, self.packaging, slices)
        self.let_petac_work(40)

    @rule(which=st.integers(0, SLICES))
    def repeat_a_slice(self, which):
        self._send([self.sent[which % len(self.sent)]], "one request")
        self.unfinished.add(self.version)

    @precondition(lambda self: self.association)
    @rule()
    def close_the_association(self):
        if self.association:
            self.association.__exit__()
        self.association = None

    @rule(seconds=st.sampled_from([0, 10, 40, 40]))
    def let_petac_work(self, seconds):
        self.silent_s = 0 if self.association else self.silent_s + seconds
        before = len(self.archive.stored)
        self.local.wait(seconds)
        self.local.work()
        self.local.deliver_now()
        if new := self.archive.stored[before:]:
            assert self.silent_s >= QUIET_S - 10, "it left before the sender had finished"  # the test takes time too
            self._check(new)
            self.delivered.append(new)

    @rule()
    def toggle_the_archive(self):
        self.archive.reply = None if self.archive.reply else (503, {}, b"")

    @rule()
    def restart_petac(self):
        self.close_the_association()
        self.local.reconciler = Reconciler(self.local.site)

    def teardown(self):
        try:
            if self.version:
                self._finish()
        finally:
            self.local.close()

    def _finish(self):
        if self.waiting:
            self.go_on(SLICES, "a request each")
        self.close_the_association()
        self.archive.reply = None
        self.let_petac_work(700)  # longer than the longest back-off
        self._check(final := self.delivered[-1])
        assert len(final) == SLICES
        [job] = [job for job in self.local.jobs() if not job["superseded_by"]]
        right = job["outputs"]["ac"]["series_uid"]
        assert (job["deliveries"][0]["status"], final[0].SeriesInstanceUID) == ("delivered", right)
        *older, newest = dict.fromkeys(one.SeriesInstanceUID for one in self.archive.stored)
        assert (newest, [one["series_uid"] for one in job["superseded_series"]]) == (right, older)

    def _send(self, indices, way):
        files = [self.files_of(self.version, self.packaging, self.stated_count)[index] for index in indices]
        self.silent_s = 0
        if self.association or way == "association":
            site = self.local.site
            self.association = self.association or Transfer(site, Actor("SCANNER"), "c-store").__enter__()
            for file in files:
                take_pushed(self.association, [examine(Path(shutil.copy(file, site.folders.root / "spooled")))])
        else:
            for some in [files] if way == "one request" else [[file] for file in files]:
                self.local.stow(some).raise_for_status()

    def _check(self, series):
        """It is of the version that was sent last. Only a series that no count vouches for may be a part of it."""
        source = list(map(pydicom.dcmread, self.files_of(self.version, "explicit", self.stated_count)))
        places = {float(one.ImagePositionPatient[2]) for one in series}
        source = [one for one in source if float(one.ImagePositionPatient[2]) in places]
        np.testing.assert_allclose(voxels(series), 2 * voxels(source), rtol=0.01, atol=1)  # the tiny model doubles
        assert {(one.PatientID, one.PatientWeight) for one in series} == {self.version[:2]}
        assert len(series) == SLICES or (self.stated_count != SLICES and not self.sent_whole)
