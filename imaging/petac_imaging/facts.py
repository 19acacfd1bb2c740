"""What a scan's header says that a model, a check or a calibration needs. Nothing here identifies the patient."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scanner:
    """One scanner with one protocol: what a calibration and a site's acceptance are tied to."""

    manufacturer: str = ""
    model: str = ""
    serial: str = ""
    software: str = ""
    protocol: str = ""  # reconstruction method, kernel, corrections and voxel size, as one stable text
    units: str = ""  # Units (0054,1001) of the NAC series


@dataclass(frozen=True)
class ScanFacts:
    """What a header says of a scan. None stands for what it does not say."""

    scanner: Scanner = Scanner()
    tracer: str | None = None  # "FDG", "PSMA", "somatostatin" or "FAPI", or otherwise the header's own text
    nuclide: str | None = None  # "F-18", "Ga-68" and so on
    age_years: float | None = None
    weight_kg: float | None = None
    # SUVbw for one unit of the volume's values, by the SUV formula. For proportional units it gives "scanner SUV",
    # which is no true SUV until a calibration has scaled it.
    suv_factor: float | None = None
    prone: bool = False  # face down, so that the table lies in front of the patient
    on_side: bool = False  # a decubitus position, for which petac cannot place the table
    septa: bool = False  # the header says that the scan was acquired in 2D, where far fewer counts are scatter
    time_of_flight: bool | None = None  # whether the NAC was reconstructed with it
    scatter_corrected: bool | None = None  # some vendors subtract scatter from the NAC too
