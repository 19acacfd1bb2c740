"""A model's card: the whole contract between training and serving."""

import hashlib
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from petac_models.bundles.scope import ANY, CardPart, Evidence, Scope
from petac_models.patching.channels import Channel
from petac_models.patching.hints import Hint
from petac_models.patching.normalisation import ClippedSuv, Normalisation, Nyul
from petac_models.patching.tiling import Tiling

FORMAT_VERSION = 1
CHANNEL_FOR_CORRECTION = {"direct": "pet", "ratio": "log_ratio", "physics": "sct"}
DECIDES_THE_RESULT = {"weights_sha256", "input_scale", "normalisation", "channels", "correction", "tiling"}
CHECK_NAMES = (
    "body_contrast",
    "slice_disorder",
    "sudden_change",
    "cut_edge",
    "body_area_cm2",
    "corrected_already",
    "lung_litres",
    "silent_tissue",
    "dark_skin",
    "overcorrected_cm2",
    "tissue_density",
    "mass_to_weight",
    "trunk_to_weight",
    "expected_error_hu",
    "expected_uptake_error",
)
Limit = tuple[float | None, float | None]  # the lowest and the highest passing value
# Cards of release 0.3.0 and before list `gain_agreement`, which stopped good scans. They get these checks instead.
SUCCESSORS_OF_GAIN_AGREEMENT: dict[str, Limit] = {
    "sudden_change": (None, 4),
    "cut_edge": (None, 0.3),
    "dark_skin": (None, 0.33),
    "overcorrected_cm2": (None, 60),
}


class Figure(CardPart):
    """One measured result, with what it was measured on."""

    name: str
    value: float
    unit: str = ""
    evidence: Evidence
    scans: int = Field(ge=1)
    method: str = ""


class Card(CardPart):
    format_version: Literal[1] = 1
    # Both go into folder names, URLs and DICOM headers.
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,47}$")
    version: str = Field(default="1", pattern=r"^[A-Za-z0-9][A-Za-z0-9.+_-]{0,15}$")
    description: str = ""
    weights_sha256: str = ""  # of model.onnx; `write_bundle` fills it in

    input_scale: Literal["relative", "suv", "scanner-suv"]
    normalisation: Annotated[Normalisation, Field(discriminator="kind")]
    hints: tuple[Hint, ...] = ()  # outside the hash, since the weights fix them
    channels: tuple[Annotated[Channel, Field(discriminator="kind")], ...]
    correction: Literal["direct", "ratio", "physics"]
    tiling: Tiling

    scope: Scope = Scope()
    checks: dict[str, Limit] = Field(default={})
    trained_on: str = ""
    figures: tuple[Figure, ...] = ()
    limits: tuple[str, ...] = ()
    credits: tuple[str, ...] = ()

    @property
    def sha256(self) -> str:
        """The model's hash. Other weights or another way of running them change it; other wording does not."""
        return hashlib.sha256(self.model_dump_json(include=DECIDES_THE_RESULT).encode()).hexdigest()

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Of one patch, with its channel axis."""
        return (1 + len(self.hints), *self.tiling.network_patch)

    @property
    def outputs(self) -> tuple[str, ...]:
        """The series that the model can give."""
        return ("sct", "ac") if any(channel.name == "sct" for channel in self.channels) else ("ac",)

    @field_validator("checks")
    @classmethod
    def _checks_exist(cls, checks: dict[str, Limit]) -> dict[str, Limit]:
        """Refuse a check under a misspelt name, which would never run, and replace a stored card's retired check."""
        if "gain_agreement" in checks:
            checks = SUCCESSORS_OF_GAIN_AGREEMENT | {name: checks[name] for name in checks if name != "gain_agreement"}
        if unknown := sorted(set(checks) - set(CHECK_NAMES)):
            raise ValueError(f"there is no check {unknown[0]}; the checks are {', '.join(CHECK_NAMES)}")
        return checks

    @model_validator(mode="after")
    def _channels_give_a_corrected_pet(self) -> Self:
        names = [channel.name for channel in self.channels]
        extras = {channel.name for channel in self.channels if channel.kind == "extra"}
        if len(set(names)) < len(names) or extras & {"offset", *CHANNEL_FOR_CORRECTION.values()}:
            raise ValueError("channel names must differ, and no extra may be named sct, log_ratio, offset or pet")
        if (needed := CHANNEL_FOR_CORRECTION[self.correction]) not in names:
            raise ValueError(f"the {self.correction} correction needs a channel that gives {needed}")
        if self.tiling.crop_to_body and "sct" not in names:
            raise ValueError("crop_to_body needs a channel that gives sct, which shows whether the crop cut the body")
        return self

    @model_validator(mode="after")
    def _scale_is_known_where_it_is_used(self) -> Self:
        uses_suv = isinstance(self.normalisation, ClippedSuv | Nyul) or any(c.kind == "suv" for c in self.channels)
        if uses_suv and self.input_scale == "relative":
            raise ValueError("a model that takes or gives SUV needs the input_scale suv or scanner-suv")
        scanners = self.scope.scanners
        if self.input_scale == "scanner-suv" and (not scanners or any(ANY in (s.model, s.units) for s in scanners)):
            raise ValueError("a scanner-suv model must name the scanner models and units that it was trained on")
        return self
