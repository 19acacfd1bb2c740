"""What a caller may ask of the pipeline."""

from dataclasses import dataclass

from petac_imaging.refusal import Refusal

OUTPUTS = ("sct", "ac", "mu")
FORMATS = ("dicom", "nifti")
CT_GRIDS = ("pet", "512")


@dataclass(frozen=True)
class Options:
    outputs: tuple[str, ...] | None = None  # by default the series that the model gives: sct and ac
    format: str | None = None  # by default that of the input; `mu` is always NIfTI
    ct_grid: str = "pet"
    override: bool = False  # run a scan that lies outside the model's card, and record that

    def __post_init__(self) -> None:
        if self.outputs is not None and not (self.outputs and set(self.outputs) <= set(OUTPUTS)):
            raise Refusal("bad_option", f"Unknown output. Choose from {', '.join(OUTPUTS)}, with commas between.")
        if self.format not in (None, *FORMATS):
            raise Refusal("bad_option", f"Unknown format. Choose {' or '.join(FORMATS)}.")
        if self.ct_grid not in CT_GRIDS:
            raise Refusal("bad_option", f"Unknown grid for the CT. Choose {' or '.join(CT_GRIDS)}.")
