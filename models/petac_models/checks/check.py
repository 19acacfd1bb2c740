"""A check: a measurement, the limits that the model's card sets on it, and what a failure means."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from petac_imaging.refusal import Refusal

Subject = TypeVar("Subject")
Limits = Mapping[str, tuple[float | None, float | None]]


@dataclass(frozen=True)
class Check:
    name: str
    value: float
    low: float | None
    high: float | None
    passed: bool


@dataclass(frozen=True)
class Definition(Generic[Subject]):
    """How a check is measured, and what its failure means. `measure` gives None where it does not apply."""

    measure: Callable[[Subject], float | None]
    code: str
    cause: str
    remedy: str

    @property
    def name(self) -> str:
        return self.measure.__name__


def run_checks(definitions: Iterable[Definition[Subject]], subject: Subject, limits: Limits) -> list[Check]:
    """Measure each check that has limits and applies to the subject."""
    checks = []
    for definition in definitions:
        if definition.name in limits and (value := definition.measure(subject)) is not None:
            low, high = limits[definition.name]
            passed = bool((low is None or value >= low) and (high is None or value <= high))
            checks.append(Check(definition.name, float(value), low, high, passed))
    return checks


def first_failure(definitions: Iterable[Definition[Any]], checks: Iterable[Check]) -> Refusal | None:
    """Return the refusal for the first check that failed, or None if all passed."""
    if (check := next((check for check in checks if not check.passed), None)) is None:
        return None
    failed = next(definition for definition in definitions if definition.name == check.name)
    too_low = check.low is not None and not check.value >= check.low
    limit = f"at least {check.low:g}" if too_low else f"at most {check.high:g}"
    return Refusal(
        failed.code, f"{failed.cause} ({check.name} is {check.value:.3g}, and must be {limit}). {failed.remedy}"
    )
