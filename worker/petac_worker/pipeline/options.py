"""What a caller may ask of the pipeline."""

import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from petac_imaging.dicom.position import PATIENT_POSITIONS
from petac_imaging.interfile import POSITIONS, ScannerGrid
from petac_imaging.refusal import Refusal
from petac_imaging.volume import Grid

if TYPE_CHECKING:
    from petac_imaging.physics.table import MeasuredTable

SERIES_FOR = {"sct": "sct", "ac": "ac", "mu": "sct", "suv": "ac"}  # the series from which each output is made
OUTPUTS = tuple(SERIES_FOR)
FORMATS = ("dicom", "nifti")
CT_GRIDS = ("pet", "512")
MAP_FORMATS = ("nifti", "interfile")


@dataclass(frozen=True)
class MapTemplate:
    """The voxels of the image that an attenuation map is to match."""

    grid: Grid | ScannerGrid
    frame_of_reference_uid: str = ""

    @property
    def fingerprint(self) -> str:
        """A digest that changes whenever this template would change a map."""
        return hashlib.sha256(repr(self.grid).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class MapOptions:
    """How the output `mu` is written. Only a position, here or in the template, bears on another output."""

    template: MapTemplate | None = None  # by default the map has the NAC's grid
    format: str = "nifti"
    table: bool = False  # add the table that the corrected PET is corrected for
    position: str | None = None  # how the patient lay, where neither the scan nor the template says
    partial: bool = False  # accept a grid that holds only part of the body or the table, or more than was scanned

    def __post_init__(self) -> None:
        if self.format not in MAP_FORMATS:
            raise Refusal("bad_option", f"Unknown format for the map. Choose {' or '.join(MAP_FORMATS)}.")
        if self.position not in (None, *POSITIONS):
            raise Refusal("bad_option", f"Unknown patient position. Choose from {', '.join(POSITIONS)}.")
        for name in ("table", "partial"):
            if not isinstance(getattr(self, name), bool):
                raise Refusal("bad_option", f"mu_{name} is neither True nor False. Give one of them, or leave it out.")


@dataclass(frozen=True)
class Options:
    """The options of `petac run` that apply to each scan. A wrong one is refused with `bad_option`."""

    outputs: tuple[str, ...] | None = None  # by default the series that the model gives: sct and ac
    format: str | None = None  # by default that of the input; `mu` has a format of its own, and `suv` is NIfTI
    ct_grid: str = "pet"
    override: bool = False  # run a scan that lies outside the model's card, and record that
    table: "MeasuredTable | None" = None  # the scanner's own patient table, in place of the usual one
    # These three stand in for the ScanFacts of the same names, where a scan does not state them.
    time_of_flight: bool | None = None
    scatter_corrected: bool | None = None
    septa: bool | None = None
    position: str | None = None  # how the patient lay, such as HFP, where the scan does not say
    mu: MapOptions = MapOptions()

    def __post_init__(self) -> None:
        if self.outputs is not None and not (self.outputs and set(self.outputs) <= set(OUTPUTS)):
            raise Refusal("bad_option", f"Unknown output. Choose from {', '.join(OUTPUTS)}, with commas between.")
        if self.format not in (None, *FORMATS):
            raise Refusal("bad_option", f"Unknown format. Choose {' or '.join(FORMATS)}.")
        if self.ct_grid not in CT_GRIDS:
            raise Refusal("bad_option", f"Unknown grid for the CT. Choose {' or '.join(CT_GRIDS)}.")
        if self.position not in (None, *PATIENT_POSITIONS):
            raise Refusal("bad_option", f"Unknown patient position. Choose from {', '.join(PATIENT_POSITIONS)}.")
        if self.mu != MapOptions() and "mu" not in (self.outputs or ()):
            raise Refusal("bad_option", "Options for the attenuation map need that output. Add mu to --output.")
        for name, value in self.acquisition.items():
            if not isinstance(value, bool):  # the text "no" would count as true
                raise Refusal("bad_option", f"{name} is neither True nor False. Give one of them, or leave it out.")

    @property
    def acquisition(self) -> dict[str, Any]:
        """What the caller has said of how the scan was acquired, by the names of ScanFacts."""
        said = {name: getattr(self, name) for name in ("time_of_flight", "scatter_corrected", "septa")}
        return {name: value for name, value in said.items() if value is not None}

    @property
    def supplied(self) -> dict[str, Any]:
        """All that the caller has said in place of a header, as a result records it."""
        return self.acquisition | ({"position": self.position} if self.position else {})

    def for_report(self) -> dict[str, Any]:
        """Return the options as the report holds them, with fingerprints in place of the table and the template."""
        plain = {name: getattr(self, name) for name in ("outputs", "format", "ct_grid", "override")}
        plain["table"] = self.table and self.table.fingerprint
        if self.position:  # head or feet first changes a map in the scanner's axes, and nothing else
            plain["position"] = self.position
        if self.mu != MapOptions():
            plain["mu"] = vars(self.mu) | {"template": self.mu.template and self.mu.template.fingerprint}
        return plain
