"""What a user gives for one scan, where its header lacks it or has it wrong."""

from dataclasses import asdict, dataclass

from petac_imaging.dicom.files.header import time_of_day
from petac_imaging.refusal import Refusal

WEIGHT_KG = (0.3, 650.0)
HEIGHT_M = (0.2, 2.8)
DOSE_MBQ = (1.0, 10_000.0)


@dataclass(frozen=True)
class Supplied:
    weight_kg: float | None = None
    dose_mbq: float | None = None  # at the time of injection
    injection_time: str | None = None  # HH:MM or HH:MM:SS, by the scanner's clock
    height_m: float | None = None

    def __post_init__(self) -> None:
        for value, (low, high), name, unit in (
            (self.weight_kg, WEIGHT_KG, "weight", "kg"),
            (self.dose_mbq, DOSE_MBQ, "dose", "MBq"),
            (self.height_m, HEIGHT_M, "height", "m"),
        ):
            if value is not None and not low <= value <= high:
                raise Refusal("bad_option", f"A {name} of {value:g} is outside {low:g} to {high:g}. Give it in {unit}.")
        if self.injection_time is not None and (
            len(self.injection_time) < 4 or time_of_day(self.injection_time) is None
        ):
            raise Refusal("bad_option", "The injection time is not a time of day. Give it as HH:MM or HH:MM:SS.")

    def given(self) -> dict[str, float | str]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def record(self) -> str:
        """For the header of an output."""
        values = " ".join(f"{name}={value}" for name, value in self.given().items())
        return f"Supplied by the user: {values}" if values else ""


NOTHING_SUPPLIED = Supplied()
