"""The options of a REST upload, and its form as the API reference shows it."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from petac_imaging.dicom import Supplied
from petac_imaging.refusal import Refusal
from petac_jobs.plan import Choices
from petac_service.uploads.body import (
    FILES_SCHEMA,
)


class UploadOptions(BaseModel):
    """The options of an upload, in its form or its query."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    outputs: str = Field("", description="Any of sct, ac and mu, with commas; by default sct,ac")
    model: str = Field("", description="A name from /v1/models")
    series: str = Field("", description="The UID of the one series to take")
    override: bool = Field(False, description="Run a scan that is outside the model's card")
    weight_kg: float | None = Field(None, description="The patient's weight, in place of the header's")
    dose_mbq: float | None = Field(None, description="The dose at the time of injection, likewise")
    injection_time: str | None = Field(None, description="HH:MM by the scanner's clock, likewise")
    uptake_min: float | None = Field(None, description="The minutes from the injection to the scan's start")
    height_m: float | None = Field(None, description="For a series stored as SUV by lean mass or surface")
    ct_grid: Literal["pet", "512"] = Field("pet", description="The CT on the PET's grid, or 512 x 512")
    mu_format: Literal["nifti", "interfile"] = Field("nifti", description="Of the attenuation map")
    mu_table: bool = Field(False, description="Put the patient table into the map")
    mu_position: Literal["HFS", "FFS", "HFP", "FFP"] | None = Field(None, description="If the scan does not say")
    mu_partial: bool = Field(False, description="Accept a map that lacks part of the table")

    def supplied(self) -> Supplied:
        """Return the weight, dose and times, or refuse one that is out of range."""
        return Supplied(self.weight_kg, self.dose_mbq, self.injection_time, self.height_m, self.uptake_min)

    def choices(self) -> Choices:
        """Return what these options ask of a job. Defaults are left out, so that they make no other job."""
        outputs, given = tuple(self.outputs.replace(",", " ").split()), self.model_dump(exclude_defaults=True)
        mu = {name.removeprefix("mu_"): value for name, value in given.items() if name.startswith("mu_")}
        if mu and "mu" not in outputs:
            raise Refusal("bad_option", "Options for the attenuation map need that output. Add mu to `outputs`.")
        more: dict[str, Any] = {"supplied": self.supplied().given(), "ct_grid": given.get("ct_grid"), "mu": mu}
        return Choices(self.model, outputs, self.override, {name: value for name, value in more.items() if value})


# Without an example, the API reference would fill each option in with "string" or 0, and send that.
_OPTIONS = {
    name: {"example": one["default"] or ""} | one
    for name, one in UploadOptions.model_json_schema()["properties"].items()
}
_FORM = {"type": "object", "properties": FILES_SCHEMA | _OPTIONS}
FORM_SCHEMA = {"requestBody": {"content": {"multipart/form-data": {"schema": _FORM}, "application/zip": {}}}}


def read_options(fields: dict[str, str]) -> UploadOptions:
    """Return the options in an upload's fields, or refuse with `bad_option`. An empty field is not given."""
    try:
        return UploadOptions.model_validate({name: value for name, value in fields.items() if value})
    except ValidationError as error:
        first, known = error.errors()[0], ", ".join(UploadOptions.model_fields)
        raise Refusal("bad_option", f"Option {first['loc'][0]}: {first['msg']}. The options are {known}.") from None
