"""What a caller may ask of the pipeline."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from petac_imaging.refusal import Refusal

if TYPE_CHECKING:
    from petac_imaging.physics.table import MeasuredTable

OUTPUTS = ("sct", "ac", "mu")
FORMATS = ("dicom", "nifti")
CT_GRIDS = ("pet", "512")


@dataclass(frozen=True)
class Options:
    """The options of `petac run` that apply to each scan. A wrong one is refused with `bad_option`."""

    outputs: tuple[str, ...] | None = None  # by default the series that the model gives: sct and ac
    format: str | None = None  # by default that of the input; `mu` is always NIfTI
    ct_grid: str = "pet"
    override: bool = False  # run a scan that lies outside the model's card, and record that
    table: "MeasuredTable | None" = None  # the scanner's own patient table, in place of the usual one
    # These three stand in for the ScanFacts of the same names, where a scan does not state them.
    time_of_flight: bool | None = None
    scatter_corrected: bool | None = None
    septa: bool | None = None

    def __post_init__(self) -> None:
        if self.outputs is not None and not (self.outputs and set(self.outputs) <= set(OUTPUTS)):
            raise Refusal("bad_option", f"Unknown output. Choose from {', '.join(OUTPUTS)}, with commas between.")
        if self.format not in (None, *FORMATS):
            raise Refusal("bad_option", f"Unknown format. Choose {' or '.join(FORMATS)}.")
        if self.ct_grid not in CT_GRIDS:
            raise Refusal("bad_option", f"Unknown grid for the CT. Choose {' or '.join(CT_GRIDS)}.")
        for name, value in self.acquisition.items():
            if not isinstance(value, bool):  # the text "no" would count as true
                raise Refusal("bad_option", f"{name} is neither True nor False. Give one of them, or leave it out.")

    @property
    def acquisition(self) -> dict[str, Any]:
        """What the caller has said of how the scan was acquired, by the names of ScanFacts."""
        said = {name: getattr(self, name) for name in ("time_of_flight", "scatter_corrected", "septa")}
        return {name: value for name, value in said.items() if value is not None}

    def for_report(self) -> dict[str, Any]:
        """Return the options as the report holds them, with the table's fingerprint in place of the table."""
        plain = {name: getattr(self, name) for name in ("outputs", "format", "ct_grid", "override")}
        return plain | {"table": self.table and self.table.fingerprint}
