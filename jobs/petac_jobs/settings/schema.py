"""Every setting of the gateway and the workers, with its default."""

from contextlib import suppress
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator, model_validator
from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

from petac_jobs.settings.routing import Destination, DicomPort, Port, Rule, Served
from petac_models.data_folder import default_data_dir


class Settings(Served):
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
