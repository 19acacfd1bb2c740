"""The part of the settings that says who may send, what is computed for them, and where results go."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, FilePath, IPvAnyNetwork, field_validator, model_validator
from pydantic.functional_validators import AfterValidator

Output = Literal["sct", "ac"]
Via = Literal["rest", "stow", "c-store"]
Port = Annotated[int, Field(ge=0, le=65535)]


def _ae_title(title: str) -> str:
    title = title.strip()  # PS3.5 6.2: spaces at either end are not significant
    if not (0 < len(title) <= 16 and title.isascii() and title.isprintable() and "\\" not in title):
        raise ValueError("an AE title has 1 to 16 ASCII characters and no backslash")
    return title


AeTitle = Annotated[str, AfterValidator(_ae_title)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Served(Section):
    """What a port needs to speak TLS."""

    tls_cert: FilePath | None = None
    tls_key: FilePath | None = None

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise ValueError("set both tls_cert and tls_key, or neither")
        return self


class DicomPort(Served):
    """C-ECHO and C-STORE. The port stays closed while `callers` is empty."""

    port: Port = 11112
    ae_title: AeTitle = "PETAC"
    callers: dict[AeTitle, IPvAnyNetwork] = {}
    tls_ca: FilePath | None = None

    @model_validator(mode="after")
    def _can_be_opened(self) -> Self:
        if self.tls_ca and not self.tls_cert:
            raise ValueError("tls_ca checks the callers' certificates over TLS, so set tls_cert and tls_key too")
        if self.model_fields_set and not self.callers:
            raise ValueError('name who may call, such as callers = { SCANNER1 = "10.0.0.5" }, or remove the section')
        return self


class Destination(Served):
    """An archive, reached by STOW-RS (`url`) or by C-STORE (`host`, `port`, `ae_title`)."""

    url: str | None = None
    token: str | None = Field(None, repr=False)
    username: str | None = None
    password: str | None = Field(None, repr=False)
    host: str | None = None
    port: Port | None = None
    ae_title: AeTitle | None = None
    tls: bool = False
    tls_ca: FilePath | None = None
    research: bool = False

    @field_validator("url")
    @classmethod
    def _dicomweb_root(cls, url: str) -> str:
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.port == 0:
            raise ValueError("give the DICOMweb root, such as https://pacs.example.org/dicom-web")
        if parts.username:
            raise ValueError("move the name and password out of the URL, into username and password")
        return parts.geturl().rstrip("/").removesuffix("/studies")

    @model_validator(mode="after")
    def _one_protocol(self) -> Self:
        dimse = (self.host, self.port, self.ae_title)
        if any(dimse) if self.url else not all(dimse):
            raise ValueError("give either url (STOW-RS), or all of host, port and ae_title (C-STORE)")
        if (self.token or self.username) and not self.url:
            raise ValueError("token and username are for a destination with a url; remove them")
        if (self.username is None) != (self.password is None) or (self.token and self.username):
            raise ValueError("give either token, or both username and password")
        if (self.tls or self.tls_ca or self.tls_cert) and not self.encrypted:
            raise ValueError("to use TLS, start the url with https://, or set tls = true for C-STORE")
        return self

    @property
    def encrypted(self) -> bool:
        return self.url.startswith("https:") if self.url else self.tls


class Rule(Section):
    """The first rule that matches a series decides. A condition that is left out matches everything."""

    sender: str | None = None
    tracer: str | None = None
    via: list[Via] = ["stow", "c-store"]  # a trial upload on the web page must not land in the PACS
    model: str | None = None
    outputs: list[Output] = Field(["sct", "ac"], min_length=1)
    send_to: list[str] = []
    send: list[Output] = Field(["ac"], min_length=1)

    @model_validator(mode="after")
    def _sends_what_it_makes(self) -> Self:
        if self.send_to and (missing := set(self.send) - set(self.outputs)):
            raise ValueError(f'"{min(missing)}" is sent but not made: add it to outputs, or set send without it')
        return self

    def matches(self, sender: str, via: str, tracer: str | None) -> bool:
        same_tracer = self.tracer is None or self.tracer.casefold() == (tracer or "").casefold()
        return via in self.via and self.sender in (None, sender) and same_tracer
