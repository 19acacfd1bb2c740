"""What is to be computed for a series, and where it is to go."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any

from petac_imaging.dicom.files.header import Header
from petac_imaging.dicom.suv.tracer import radiopharmaceutical, tracer_of
from petac_imaging.refusal import Refusal
from petac_jobs.settings.loading import mistake
from petac_jobs.settings.schema import Rule, Settings, Traits
from petac_models.bundles.bundle import Bundle
from petac_models.bundles.card import Card
from petac_models.bundles.registry import find_bundle, installed


@dataclass(frozen=True)
class Choices:
    """What a REST request may ask for. None leaves the choice to the rules."""

    model: str | None = None
    outputs: tuple[str, ...] | None = None
    override: bool = False
    # Those that were given of "supplied" (the weight, dose and times), "ct_grid" and "mu", as the pipeline names them.
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    """The model, options and destinations that the rules give a series."""

    model: str
    card: Card
    outputs: tuple[str, ...]
    override: bool
    deliveries: dict[str, list[str]]  # outputs by destination
    options: dict[str, Any] = field(default_factory=dict)
    validate: bool = False

    @property
    def digest(self) -> str:
        """A hash of what decides the result. Destinations are no part of it."""
        parts = [self.card.sha256, self.outputs, self.override, *([self.options] if self.options else [])]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def offered_models(settings: Settings) -> dict[str, Bundle]:
    """Return the models by the name that a request may use. Only the settings may name a folder."""
    configured = (find_bundle(model, settings.data_dir) for model in settings.models.values())
    return {bundle.card.name: bundle for bundle in configured} | installed(settings.data_dir)


def traits_of(header: Header) -> Traits:
    """Return what the rules may match in the header of a series' first frame."""
    tracer = tracer_of(radiopharmaceutical(header)) or ""
    return Traits(tracer, header.text("StationName"), header.text("SeriesDescription"))


def plan_for(settings: Settings, sender: str, via: str, traits: Traits, choices: Choices) -> Plan:
    """Return the plan from the first rule that matches, and from the request's choices."""
    rule = next((rule for rule in settings.rules if rule.matches(sender, via, traits)), Rule())
    model = _chosen_model(settings, choices.model) if choices.model else rule.model or settings.model
    card = find_bundle(model, settings.data_dir).card
    offered = (*card.outputs, "mu") if "sct" in card.outputs else card.outputs
    if lacking := set(choices.outputs or ()) - set(offered):
        offer = ", ".join(offered)
        raise Refusal("bad_option", f'Model {card.name} has no output "{min(lacking)}". Ask for some of: {offer}.')
    outputs = tuple(output for output in offered if output in (choices.outputs or rule.outputs))
    if rule.send_to and "qc" in rule.send:
        outputs += ("qc",)
    sent: list[str] = sorted(set(rule.send) & set(outputs))
    deliveries = dict.fromkeys(rule.send_to, sent) if sent else {}
    return Plan(model, card, outputs, choices.override or rule.override, deliveries, choices.options, rule.validate_)


def _chosen_model(settings: Settings, name: str) -> str:
    """Return the name of an installed model, whose folder may differ on a worker, or else the folder."""
    offered = offered_models(settings)
    if name not in offered:
        raise Refusal("unknown_model", f"There is no such model here. Ask for one of: {', '.join(offered)}.")
    return name if name in installed(settings.data_dir) else str(offered[name].folder)


def check_models(settings: Settings) -> None:
    """Refuse settings whose models are missing or lack an output, so that no scan meets that mistake."""
    cards = {}
    for key, model in settings.models.items():
        try:
            cards[model] = find_bundle(model, settings.data_dir).card
        except Refusal as refusal:
            raise mistake(f"{key}: {refusal}") from None
    for index, rule in enumerate(settings.rules, 1):
        card = cards[rule.model or settings.model]
        named = {*(rule.outputs if "outputs" in rule.model_fields_set else ()), *(rule.send if rule.send_to else ())}
        if lacking := named - {*card.outputs, "qc"}:
            raise mistake(f'rules[{index}]: model {card.name} makes no "{min(lacking)}"; take it out of the rule')
