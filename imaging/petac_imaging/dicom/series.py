"""One series: what it is, whether it is whole, and its values as a volume."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import islice
from weakref import ref

import numpy as np

from petac_imaging.dicom.files.frames import Frame, Timing, frame_headers
from petac_imaging.dicom.files.header import Header, named
from petac_imaging.dicom.files.instance import Instance
from petac_imaging.dicom.files.part10 import parse
from petac_imaging.dicom.kind import Kind
from petac_imaging.dicom.scan_facts import read_facts
from petac_imaging.dicom.slices import bad_element, read_values
from petac_imaging.dicom.stack import Stack, build_stacks, where
from petac_imaging.dicom.suv.evidence import NOTHING_SUPPLIED, Supplied
from petac_imaging.dicom.suv.quantity import Quantity, read_quantity
from petac_imaging.facts import ScanFacts
from petac_imaging.progress import Progress, no_progress
from petac_imaging.refusal import Refusal
from petac_imaging.time_frames import TimeFrames
from petac_imaging.volume import Grid, Unit, Volume


class Series:
    """One series, of which only headers are held. Whatever needs it whole raises the Refusal that `problem` returns."""

    def __init__(
        self, instances: Iterable[Instance], supplied: Supplied = NOTHING_SUPPLIED, strays: Sequence[str] = ()
    ):
        """`strays` names the files that may be of this series, but are too damaged to say so."""
        self.instances = tuple(instances)
        self.supplied = supplied
        self.strays = strays
        self._cleared: ref[Volume] | None = None
        # A truncated header or a key image stored with the series does not speak for it.
        first = min(self.instances, key=lambda one: (one.kind is Kind.OTHER, not one.frames, one.sop_instance_uid))
        self._first = first
        self.uid = first.series_uid
        self.study_uid = first.study_uid
        references = {one.frame_of_reference_uid for one in self.instances if one.frames} - {""}
        # Slices that differ in it have none in common, and a result then gets a frame of reference of its own.
        self.frame_of_reference_uid = "" if len(references) > 1 else next(iter(references), "")
        self.number = first.series_number
        self.description = first.description
        self.label = first.series_label
        self.modality = first.modality
        self.kind = first.kind
        self.reason = first.reason
        self.patient_key = first.patient_key

    def __repr__(self) -> str:
        return f"<{self.label}: {self.kind}, {len(self.instances)} files>"

    def supplied_with(self, supplied: Supplied) -> "Series":
        """Return this series with a user's values in place of the header's."""
        return self if supplied == self.supplied else Series(self.instances, supplied, self.strays)

    def problem(self) -> Refusal | None:
        """Return the reason why the series is no whole volume, or None if it is one."""
        try:
            self.stacks  # noqa: B018
        except Refusal as refusal:
            return refusal
        return None

    @cached_property
    def stacks(self) -> tuple[Stack, ...]:
        """The slices in order, with their grid: one stack, or one for each time frame or gate."""
        if self.kind is Kind.OTHER:
            raise Refusal(
                "not_a_volume", f"{self.label} is no PET or CT volume ({self.reason}). Choose another series."
            )
        sound = [instance for instance in self.instances if instance.frames]
        mended = {instance.sop_instance_uid for instance in sound}
        for instance in self.instances:
            # A broken copy does no harm where a sound one came too.
            if instance.problem and instance.sop_instance_uid not in mended:
                raise instance.problem
        count = sum(len(instance.frames) for instance in sound)
        if self.strays and count < (self.supplied.slices or self._first.expected_images or np.inf):
            raise Refusal(
                "truncated_file",
                f"{self.label} may lack slices: a DICOM file beside it is truncated or damaged before its "
                f"{named('SeriesInstanceUID')}. Send the series again, or remove that file.",
            )
        return build_stacks(sound, self.label, self.supplied.slices)

    @property
    def stack(self) -> Stack:
        """The only stack, or that of the last time frame."""
        return self.stacks[-1]

    @property
    def timing(self) -> Timing:
        return self.stack.timing if len(self.stacks) > 1 else Timing.STATIC

    @property
    def duplicates(self) -> int:
        """The number of exact copies that were dropped."""
        return sum(stack.duplicates for stack in self.stacks)

    @property
    def grid(self) -> Grid:
        return self.stack.grid

    @property
    def frames(self) -> Sequence[Frame]:
        """Every image's place, scale and time, one time frame after the other."""
        return [one.frame for stack in self.stacks for one in stack.slices]

    @cached_property
    def header(self) -> Header:
        """The whole header of the first slice, or of some instance where the series is not whole."""
        first = None if self.problem() else self.stacks[0].slices[0]
        instance, index = (first.instance, first.index) if first else (self._first, 0)
        return next(islice(frame_headers(parse(instance.file).header), index, None))

    @cached_property
    def quantity(self) -> Quantity:
        """What a PET's values are, and how they become SUV."""
        return read_quantity(self.header, self.frames, self.supplied, self.label)

    @cached_property
    def facts(self) -> ScanFacts:
        """What a model's card, the checks and a calibration need to know of the scan."""
        return read_facts(self.header, self.frames, self.grid, self.quantity if self.modality == "PT" else None)

    def held_against(self, image: Volume) -> "Series":
        """Return this PET series, but without an SUV if `image` holds more activity than its header says was injected.

        `quantity` and `facts` rest on headers alone. Whoever applies their SUV factor to an image, be it this series'
        own or one computed from it, takes them from the series that this returns.
        """
        if self._cleared == ref(image) or (quantity := self.quantity.held_against(image)) is self.quantity:
            self._cleared = ref(image)  # the pipeline and the writer both ask, and sampling an image takes time
            return self
        doubted = copy(self)
        doubted.quantity, doubted.facts = quantity, replace(self.facts, suv_factor=None)
        return doubted

    def volume(self, progress: Progress = no_progress) -> Volume:
        """Read the values on the series' own grid.

        A CT is in HU. A PET is in Bq/mL, SUVbw or proportional units, and decay-corrected to one time. A dynamic or
        gated series is refused: it has `time_frames`.
        """
        if refusal := self.not_static():
            raise refusal
        return self._volume(0, progress)

    def not_static(self) -> Refusal | None:
        """Return the refusal for a use that needs one volume, if this whole series has several."""
        if self.timing is Timing.STATIC:
            return None
        message = f"{self.label} is {self.timing.lower()}, with {len(self.stacks)} volumes"
        return Refusal("dynamic_series", f"{message}, and this needs a single one. Use a static reconstruction.")

    @property
    def time_frames(self) -> TimeFrames | None:
        """The volumes of a dynamic or gated PET, each as `volume` describes it, or None for a static series."""
        if self.timing is Timing.STATIC:
            return None
        count, injected = len(self.stacks), self.quantity.injection.time
        middle = slice(self.grid.shape[0] // 2, None, self.grid.shape[0])  # one slice of each time frame
        durations_s = [frame.duration_s for frame in self.frames[middle] if frame.duration_s]
        starts = list(filter(None, self.quantity.decay.acquired[middle]))
        timed, after_s = len(durations_s) == count, None
        if self.timing is Timing.DYNAMIC and injected and timed and len(set(starts)) == count:
            after_s = [(start - injected).total_seconds() + s / 2 for start, s in zip(starts, durations_s, strict=True)]
        return TimeFrames(count, self._volume, self.timing is Timing.GATED, durations_s if timed else None, after_s)

    def _volume(self, time_frame: int, progress: Progress = no_progress) -> Volume:
        slices = self.stacks[time_frame].slices
        frames, first = [one.frame for one in slices], time_frame * len(slices)
        if self.modality == "CT" and not frames[0].in_hu:
            kind = "".join(filter(str.isprintable, self.header.text("RescaleType")[:16]))
            raise Refusal(
                "no_hu",
                f'{self.label} is not in HU: its {named("RescaleType")} is "{kind}". Choose a conventional CT series, '
                "or correct that element if the values are HU.",
            )
        unit, gains = (
            (self.quantity.unit, self.quantity.gains[first:]) if self.modality == "PT" else (Unit.HU, [1] * len(frames))
        )
        array = np.empty(self.grid.shape, np.float32)

        def take(index: int, stored: np.ndarray) -> None:
            frame, values = frames[index], array[index]
            if not frame.slope and stored.any():  # scanners do write 0 for an empty slice
                raise bad_element(slices[index], "RescaleSlope", self.label)
            with np.errstate(all="ignore"):
                np.multiply(stored, np.float32((frame.slope or 0) * gains[index]), out=values, casting="same_kind")
                if frame.intercept:
                    values += np.float32(frame.intercept * gains[index])
            if not np.isfinite(values).all():
                raise Refusal(
                    "non_finite",
                    f"{self.label} has values that are not finite at {where(frame.position_mm, self.grid.axes[0])}, "
                    f"from its {named('PixelData')} or {named('RescaleSlope')}. Reconstruct it again.",
                )

        read_values(slices, take, progress)
        return Volume(array, self.grid, unit)

    def suv(self, progress: Progress = no_progress) -> Volume:
        """Read a PET in SUVbw, or raise a Refusal that names what is missing or not believed."""
        if self.modality != "PT":
            raise Refusal("no_suv", f"{self.label} is no PET, so it has no SUV. Choose another series.")
        self.quantity.true_suv_factor(self.label)  # what the headers lack is refused before the pixels are read
        volume = self.volume(progress)
        array = volume.array
        array *= np.float32(self.quantity.held_against(volume).true_suv_factor(self.label))
        return Volume(array, self.grid, Unit.SUV_BW)
