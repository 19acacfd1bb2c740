"""A check: a measurement, the limits that the model's card sets on it, and what a failure means."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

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
class Rule(Generic[Subject]):
    """`measure` gives None where the rule does not apply to a scan."""

    name: str
    measure: Callable[[Subject], float | None]
    code: str
    cause: str
    remedy: str


def apply_rules(rules: Iterable[Rule[Subject]], subject: Subject, limits: Limits, enforce: bool) -> list[Check]:
    """The rules that have limits, in order. With `enforce`, the first failure is a refusal."""
    checks = []
    for rule in rules:
        if rule.name not in limits or (value := rule.measure(subject)) is None:
            continue
        low, high = limits[rule.name]
        passed = bool((low is None or value >= low) and (high is None or value <= high))
        if enforce and not passed:
            limit = f"at least {low:g}" if low is not None and not value >= low else f"at most {high:g}"
            raise Refusal(rule.code, f"{rule.cause} ({rule.name} is {value:.3g}, and must be {limit}). {rule.remedy}")
        checks.append(Check(rule.name, float(value), low, high, passed))
    return checks
