"""What a user supplies for one scan, and the record of what its SUV rests on."""

from dataclasses import asdict, dataclass, field

from petac_imaging.dicom.files.header import Key, named, time_of_day
from petac_imaging.limits import MAX_SLICES
from petac_imaging.refusal import Refusal

WEIGHT_KG = (0.3, 650.0)
HEIGHT_M = (0.2, 2.8)
DOSE_MBQ = (1.0, 10_000.0)
_UPTAKE_MIN = (0.0, 50_000.0)


@dataclass(frozen=True)
class Supplied:
    """What a user gives for one scan, where its header lacks it or has it wrong."""

    weight_kg: float | None = None
    dose_mbq: float | None = None  # at the time of injection
    injection_time: str | None = None  # HH:MM or HH:MM:SS, by the scanner's clock
    height_m: float | None = None
    uptake_min: float | None = None  # from the injection to the start of the scan
    slices: int | None = None  # the user's word that this many slices are the whole of one scan

    def __post_init__(self) -> None:
        for value, (low, high), name, unit in (
            (self.weight_kg, WEIGHT_KG, "A weight", "in kg"),
            (self.dose_mbq, DOSE_MBQ, "A dose", "in MBq"),
            (self.height_m, HEIGHT_M, "A height", "in m"),
            (self.uptake_min, _UPTAKE_MIN, "An uptake time", "in minutes"),
            (self.slices, (2, MAX_SLICES), "A count", "as the number of slices"),
        ):
            if value is not None and not low <= value <= high:
                raise Refusal("bad_option", f"{name} of {value:g} is outside {low:g} to {high:g}. Give it {unit}.")
        if self.injection_time is not None and time_of_day(self.injection_time) is None:
            raise Refusal("bad_option", "The injection time is not a time of day. Give it as HH:MM or HH:MM:SS.")
        if self.injection_time is not None and self.uptake_min is not None:
            raise Refusal("bad_option", "The injection time and the uptake time say the same thing. Give it once.")

    def given(self) -> dict[str, float | str]:
        """Return the values that were supplied, by name."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    def changes_suv(self) -> bool:
        """Tell whether a weight, a dose or a time was supplied."""
        return bool(self.given().keys() - {"height_m", "slices"})

    def record(self) -> str:
        """Return the supplied values as a remark for the header of an output, or "" if there are none."""
        values = " ".join(f"{name}={value}" for name, value in self.given().items())
        return f"Supplied by the user: {values}" if values else ""


NOTHING_SUPPLIED = Supplied()


@dataclass
class Evidence:
    """The elements that an SUV was computed from, and those that it lacks."""

    used: dict[str, str] = field(default_factory=dict)  # by element: its value, and how it was taken
    lacking: list[str] = field(default_factory=list)
    options: list[str] = field(default_factory=list)  # of the command line, which would supply what is lacking

    def use(self, key: Key, value: str) -> None:
        """Note that an element was used, and how."""
        self.used[named(key)] = value

    def lack(self, key: Key, fault: str = "is missing or zero", option: str = "") -> None:
        """Note what is wrong with an element, and the option that can stand in for it."""
        self.lacking.append(f"{named(key)} {fault}")
        self.options.append(option)

    def why_not(self) -> str:
        """Return why there is no SUV, and the remedy."""
        remedy = "Export the series again with a complete header"
        if all(self.options):
            remedy = f"Supply {'it' if len(self.options) == 1 else 'them'} with {' and '.join(self.options)}"
        return f"{'; '.join(self.lacking)}. {remedy}."
