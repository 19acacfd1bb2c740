"""Every setting of the gateway and the workers, with its default and its checks."""

from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self
from unicodedata import normalize
from urllib.parse import urlsplit

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FilePath,
    IPvAnyNetwork,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)
from pydantic.functional_validators import AfterValidator
from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

from petac_models.data_folder import default_data_dir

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
    """A table of the settings file. An unknown key is a mistake."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, serialize_by_alias=True)


class Certified(Section):
    """The certificate and key with which petac speaks TLS."""

    tls_cert: FilePath | None = None
    tls_key: FilePath | None = None

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise ValueError("set both tls_cert and tls_key, or neither")
        return self


class DicomPort(Certified):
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


class Destination(Certified):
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
        """Whether images go to this destination over TLS."""
        return self.url.startswith("https:") if self.url else self.tls


class Traits(NamedTuple):
    """What a rule may match in a series' header."""

    tracer: str = ""
    station: str = ""
    description: str = ""


class Rule(Section):
    """The first rule that matches a series decides. A condition that is left out matches everything."""

    sender: str | None = None
    tracer: str | None = None
    station: str | None = Field(None, min_length=1)
    description: str | None = Field(None, min_length=1)
    via: list[Via] = ["stow", "c-store"]  # a trial upload on the web page must not land in the PACS
    model: str | None = None
    outputs: list[Output] = Field(["sct", "ac"], min_length=1)
    send_to: list[str] = []
    send: list[Literal["sct", "ac", "qc"]] = Field(["ac"], min_length=1)
    override: bool = False
    validate_: bool = Field(False, alias="validate")  # pydantic has a method of that name

    @model_validator(mode="after")
    def _validates_what_is_pushed(self) -> Self:
        if self.validate_ and not {"stow", "c-store"} & set(self.via):
            raise ValueError('validate takes whole studies by STOW-RS or C-STORE, so add "stow" or "c-store" to via')
        return self

    @model_validator(mode="after")
    def _sends_what_it_makes(self) -> Self:
        if self.send_to and (missing := set(self.send) - {*self.outputs, "qc"}):
            raise ValueError(f'"{min(missing)}" is sent but not made: add it to outputs, or set send without it')
        return self

    def matches(self, sender: str, via: str, traits: Traits) -> bool:
        """Return whether this rule applies to a series."""
        same_tracer = self.tracer is None or self.tracer.casefold() == traits.tracer.casefold()
        same_texts = _fits(traits.station, self.station) and _fits(traits.description, self.description)
        return via in self.via and self.sender in (None, sender) and same_tracer and same_texts


def _fits(text: str, pattern: str | None) -> bool:
    """Match a whole text, with * and ? as in a DICOM query. Brackets are plain, since scanners write "[WB_NAC]"."""
    return pattern is None or fnmatchcase(_plain(text), _plain(pattern).replace("[", "[[]"))


def _plain(text: str) -> str:
    """Return a text without the differences that cannot be seen, such as no-break spaces, and without case."""
    return " ".join(normalize("NFKC", text).casefold().split())


class Settings(Certified):
    """All the settings. docs/settings.md explains each."""

    data_dir: Path = Field(default_factory=default_data_dir, validate_default=True)
    host: str = Field("127.0.0.1", min_length=1)
    port: Port = 8000
    token: str | None = Field(None, repr=False)
    broker_url: str | None = Field(None, repr=False)
    database_url: str | None = Field(None, repr=False)
    model: str = "default"
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")

    retention_days: PositiveFloat = 7
    min_free_mb: NonNegativeFloat = 2048
    max_upload_mb: PositiveFloat = 8192
    max_upload_s: PositiveFloat = 3600
    max_queue: PositiveInt = 1000

    quiet_s: PositiveFloat = 30
    stall_s: PositiveFloat = 3600
    lease_s: PositiveFloat = 30
    max_attempts: PositiveInt = 5
    max_job_s: PositiveInt = 3600
    retry_s: PositiveFloat = 5
    give_up_hours: PositiveFloat = 72

    dicom: DicomPort = DicomPort()
    destinations: dict[str, Destination] = Field(default_factory=dict)
    rules: list[Rule] = Field(default_factory=list)

    @field_validator("data_dir")
    @classmethod
    def _absolute(cls, folder: Path) -> Path:
        return folder.expanduser().absolute()

    @field_validator("token")
    @classmethod
    def _fits_a_header(cls, token: str) -> str:
        if not (token and token.isascii() and token.isprintable() and " " not in token):
            raise ValueError("use ASCII without spaces, or leave it unset to have a token made")
        return token

    @field_validator("broker_url")
    @classmethod
    def _redis(cls, url: str) -> str:
        with suppress(ValueError):
            if (parts := urlsplit(url)).scheme in ("redis", "rediss") and parts.port != 0:
                return url
        raise ValueError("give a Redis URL such as redis://host:6379/0, or leave it unset on a single machine")

    @field_validator("database_url")
    @classmethod
    def _known_database(cls, url: str) -> str:
        with suppress(ArgumentError, ValueError):
            parts = make_url(url)
            if parts.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
                return parts.set(drivername="postgresql+psycopg").render_as_string(hide_password=False)
            if parts.drivername == "sqlite" and parts.database not in (None, "", ":memory:"):
                return url
        raise ValueError("give postgresql://user:password@host/name, or leave it unset for SQLite")

    @model_validator(mode="after")
    def _rules_and_destinations_agree(self) -> Self:
        for index, rule in enumerate(self.rules, 1):
            if unknown := set(rule.send_to) - set(self.destinations):
                name = min(unknown)
                raise ValueError(f'rules[{index}].send_to: "{name}" is no destination; add [destinations.{name}]')
            if rule.override and (clinical := [one for one in rule.send_to if not self.destinations[one].research]):
                raise ValueError(
                    f'rules[{index}].override: "{clinical[0]}" is no research destination; take it out of this rule'
                )
        if unused := set(self.destinations).difference(*(rule.send_to for rule in self.rules)):
            name = min(unused)
            raise ValueError(f'destinations.{name}: nothing is sent there; add [[rules]] with send_to = ["{name}"]')
        return self

    @property
    def models(self) -> dict[str, str]:
        """The models that the settings name, by the key that names each."""
        by_rule = {f"rules[{index}].model": rule.model for index, rule in enumerate(self.rules, 1) if rule.model}
        return {"model": self.model} | by_rule

    @property
    def tick_s(self) -> float:
        """How often the background loops look at the job table."""
        return min(1.0, self.lease_s / 4, self.quiet_s / 2)
