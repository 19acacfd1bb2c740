"""Which instances form the current version of a series, when a sender repeats, re-encodes and corrects them.

A job's rows in the table `instances` list that version. docs/states.md gives the rules in words.
"""

import hashlib
import os
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, Flag, auto
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from pydicom.datadict import dictionary_has_tag, dictionary_VR
from sqlalchemy import bindparam, delete, insert, select
from sqlalchemy.orm import Session

from petac_imaging.dicom import File, Instance, read_instance
from petac_imaging.dicom.files.frames import frame_headers
from petac_imaging.dicom.files.header import PARSE_ERRORS, Header
from petac_imaging.dicom.files.part10 import parse
from petac_imaging.dicom.files.pixels import Codec, decode
from petac_imaging.dicom.files.walk import READ_ERRORS
from petac_imaging.dicom.suv.tracer import radiopharmaceutical
from petac_imaging.refusal import Refusal
from petac_jobs.store.tables import INSTANCES

CACHED_HEADERS = 4000  # about 10 MB
_INJECTION_TIMES = ("RadiopharmaceuticalStartTime", "RadiopharmaceuticalStartDateTime")
# These say how an image is packaged: its UID, the declared character set, and whether and how it was compressed.
_PACKAGING_TAGS = {0x00080018, 0x00080005, 0x00082111, 0x00089215, 0x00282110, 0x00282112, 0x00282114}


@dataclass(frozen=True)
class Arrival:
    """One NAC instance in the spool."""

    path: Path
    name: str  # from `content_name`
    instance: Instance


class Member(NamedTuple):
    """One instance of a version: a row of the table `instances`."""

    name: str  # of its file in the job's input folder
    image: str  # its SOP Instance UID and InstanceNumber; some anonymisers give every slice the same UID
    place: str  # a digest of its position and time
    shared: str  # a digest of what all slices must agree on: patient, study, weight and injection
    slices: int
    turn: int = 0  # the order of arrival
    transfer: str = ""  # the request or association that last brought it
    burst: int = 0  # counts the pauses longer than quiet_s before it came
    times_sent: int = 1
    doubted: bool = False  # it came before a correction of another slice, and has not been sent since


class Likeness(Enum):
    """How two files for the same image compare."""

    SAME = auto()  # they differ at most in encoding or UID
    SAME_VALUES = auto()  # another element differs, such as AccessionNumber
    DIFFERENT = auto()


class Change(Flag):
    """What arrivals did to a version. A mere repeat sets no flag."""

    ADDED = auto()
    REPLACED = auto()  # by a file with the same values
    CORRECTED = auto()


def content_name(path: Path) -> str:
    """Return the hash of an instance without its file meta information, which each transport writes anew."""
    with path.open("rb") as file:
        head = file.read(144)
        has_meta = head[128:140] == b"DICM\2\0\0\0UL\4\0"
        file.seek(144 + int.from_bytes(head[140:], "little") if has_meta else 0)
        return hashlib.file_digest(file, "sha256").hexdigest()


def content_digest(names: Iterable[str]) -> str:
    """Return one hash for a set of instances."""
    return hashlib.sha256("".join(sorted(names)).encode()).hexdigest()


def first_frame_header(instance: Instance) -> Header:
    """Return the whole header of an instance's first frame, read from its file."""
    header = parse(instance.file).header
    return header if instance.problem else next(frame_headers(header))


def members_of(arrivals: Sequence[Arrival]) -> list[Member]:
    """Return the rows for instances that came together, without the marks of when they came."""
    # Parsing every header again would slow a large request by a third. If its ends agree, it is of one version.
    ends = {_weight_and_injection(arrival.instance) for arrival in (arrivals[0], *arrivals[1:][-1:])}
    common = ends.pop() if len(ends) == 1 else None
    return [_member(arrival, common or _weight_and_injection(arrival.instance)) for arrival in arrivals]


def _weight_and_injection(instance: Instance) -> tuple[object, ...]:
    drug = radiopharmaceutical(header := first_frame_header(instance))
    return header.positive("PatientWeight"), drug.positive("RadionuclideTotalDose"), *map(drug.text, _INJECTION_TIMES)


def _member(arrival: Arrival, weight_and_injection: tuple[object, ...]) -> Member:
    instance = arrival.instance
    shared = instance.person_key, instance.patient_key, instance.study_uid, *weight_and_injection
    places = [
        ([round(mm, 2) + 0.0 for mm in frame.position_mm], frame.acquired, frame.reference_offset_s, frame.phase)
        for frame in instance.frames
    ]
    place = _digest(places) if places else arrival.name
    image = _digest((instance.sop_instance_uid, instance.number)) if instance.sop_instance_uid else place
    return Member(arrival.name, image, place, _digest(shared), len(instance.frames))


class Version:
    """The members of one version, changed in memory and then saved."""

    def __init__(self, members: Iterable[Member] = ()) -> None:
        self.keep(members)

    def keep(self, members: Iterable[Member]) -> None:
        """Make these the only members."""
        members = list(members)
        self.members: dict[str, Member] = {}
        self._by_image: dict[str, str] = {}
        self._by_place: dict[str, str] = {}
        for member in members:
            self._put(member)

    def counterpart(self, new: Member) -> Member | None:
        """Return the member that is the same image as `new`, by its content, its UID, or its place and time."""
        names = (new.name, self._by_image.get(new.image), self._by_place.get(new.place))
        return next((self.members[name] for name in names if name in self.members), None)

    def add(self, new: Member, compare: Callable[[str, str], Likeness]) -> Change:
        """Take in one instance. `compare` is given the names of two files."""
        if (old := self.counterpart(new)) is None:
            self._put(new)
            return Change.ADDED
        likeness = compare(old.name, new.name) if old.shared == new.shared else Likeness.DIFFERENT
        if likeness is Likeness.DIFFERENT and old.image != new.image and old.transfer == new.transfer:
            self._put(new)  # two images at one place in one transfer, which `petac run` refuses too
            return Change.ADDED
        del self.members[old.name]
        if likeness is Likeness.DIFFERENT:
            self.keep([*self._outlasting(old, new), new])
            return Change.CORRECTED
        name = old.name if likeness is Likeness.SAME else new.name
        self._put(new._replace(name=name, times_sent=old.times_sent + 1))
        return Change(0) if likeness is Likeness.SAME else Change.REPLACED

    def _outlasting(self, old: Member, new: Member) -> Iterator[Member]:
        """Yield the members that may belong to the version in which `new` has taken the place of `old`."""
        for member in self.members.values():
            if member.turn < old.turn or member.shared != new.shared:
                continue
            if old.shared != new.shared or old.doubted:
                yield member
                continue
            came_with_old = member.transfer == old.transfer != new.transfer or member.burst == old.burst != new.burst
            sent_again = member.times_sent > old.times_sent
            came_with_new = member.transfer == new.transfer != old.transfer or (
                sent_again and member.burst == new.burst
            )
            if sent_again or not came_with_old:
                yield member._replace(doubted=not came_with_new)

    def _put(self, member: Member) -> None:
        self.members[member.name] = member
        self._by_image[member.image] = self._by_place[member.place] = member.name


_OF_JOB = INSTANCES.c.job_id == bindparam("job")
_MEMBERS = select(*(INSTANCES.c[column] for column in Member._fields)).where(_OF_JOB)
_COUNTERPART = _MEMBERS.where((INSTANCES.c.image == bindparam("image")) | (INSTANCES.c.place == bindparam("place")))


def load_members(session: Session, job_id: str) -> list[Member]:
    """Return a job's rows. A job that came by REST has none until a sender adds to it."""
    return list(map(Member._make, session.connection().execute(_MEMBERS, {"job": job_id})))


def has_counterpart(session: Session, job_id: str, new: Member) -> bool:
    """Return whether the job has that image already, without loading all its rows."""
    key = {"job": job_id, "image": new.image, "place": new.place}
    return session.connection().execute(_COUNTERPART, key).first() is not None


def save_members(session: Session, job_id: str, before: Iterable[Member], after: Iterable[Member]) -> None:
    """Write the difference between two lists of a job's rows."""
    connection, before, after = session.connection(), set(before), set(after)
    if gone := [{"job": job_id, "gone": member.name} for member in before - after]:
        connection.execute(delete(INSTANCES).where(_OF_JOB, INSTANCES.c.name == bindparam("gone")), gone)
    if new := [member._asdict() | {"job_id": job_id} for member in after - before]:
        connection.execute(insert(INSTANCES), new)


def forget_members(session: Session, job_id: str) -> None:
    """Delete all of a job's rows."""
    session.connection().execute(delete(INSTANCES).where(_OF_JOB), {"job": job_id})


def remove_former_members(session: Session, job_id: str, folder: Path) -> None:
    """Remove the files that a correction has replaced, or that a crash left without a row."""
    if (names := {member.name for member in load_members(session, job_id)}) and folder.is_dir():
        for name in set(os.listdir(folder)) - names:  # noqa: PTH208
            (folder / name).unlink()


_headers: OrderedDict[str, Instance] = OrderedDict()
_headers_lock = Lock()


def cache_headers(arrivals: Sequence[Arrival]) -> None:
    """Keep the latest headers, so that a series' last slice does not wait for the others to be read again."""
    with _headers_lock:
        _headers.update((arrival.name, arrival.instance) for arrival in arrivals)
        while len(_headers) > CACHED_HEADERS:
            _headers.popitem(last=False)


def stored_instance(path: Path) -> Instance:
    """Return the instance in a file of a job's input folder."""
    cached, file = _headers.get(path.name), File.at(path)
    # The cached header was read from the spool. A repeat of it may have had file meta information of another length.
    if cached is None or cached.file.size != file.size:
        return read_instance(file)
    return replace(cached, body=replace(cached.body, file=file))


class Comparer:
    """Compares instances by what they say. It reads each file once, and starts a codec only for a compressed one."""

    def __init__(self) -> None:
        self._codec = Codec()
        self._digests: dict[str, tuple[str, str] | None] = {}  # of values and header by content name; None if damaged

    def close(self) -> None:
        """Give up the codec. The next compressed file takes another."""
        self._codec.__exit__()
        self._codec = Codec()

    def likeness(self, names: tuple[str, str], find: Callable[[str], Instance]) -> Likeness:
        """Compare an old and a new file, by content name. `find` is asked only for one that has not been read yet."""
        if names[0] == names[1]:
            return Likeness.SAME
        for name in set(names) - self._digests.keys():
            self._digests[name] = self._read(find(name))
        old, new = (self._digests[name] for name in names)
        if old is None:
            return Likeness.SAME_VALUES  # a copy that cannot be read is simply replaced
        if new is None or old[0] != new[0]:
            return Likeness.DIFFERENT
        return Likeness.SAME if old == new else Likeness.SAME_VALUES

    def _read(self, instance: Instance) -> tuple[str, str] | None:
        if instance.pixels is None:
            return None
        values = hashlib.sha256(repr(instance.frames).encode())
        try:
            for stored in decode(instance.body, instance.pixels, instance.layout, self._codec):
                values.update(stored.astype("<f8").tobytes())
            return values.hexdigest(), _digest(list(_statements(parse(instance.file).header)))
        except (Refusal, *READ_ERRORS, *PARSE_ERRORS):
            self.close()  # a codec's process ends at the first frame that fails
            return None


def _statements(header: Header) -> Iterator[object]:
    """Yield a header's elements in a form that is the same in every transfer syntax."""
    for tag in sorted(header.elements.keys() - _PACKAGING_TAGS):
        if not dictionary_has_tag(tag):
            # A private element has no VR in Implicit VR, so only text can be compared.
            if tag >> 16 & 1 and tag & 0xFFFF and _is_long_text(text := header.text(tag)):
                yield tag, text
        elif (vr := dictionary_VR(tag)[:2]) == "SQ":
            yield tag, [list(_statements(item)) for item in header.items(tag)]
        elif tag & 0xFFFF:  # group lengths depend on the encoding
            yield tag, header.numbers(tag) if vr in ("US", "SS", "UL", "SL", "FL", "FD") else header.text(tag)


def _is_long_text(text: str) -> bool:
    return len(text) > 8 and text.isascii() and text.isprintable()  # a binary number has at most 8 bytes


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:24]
