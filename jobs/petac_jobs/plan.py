"""What is to be computed for a series, and where it is to go."""

import hashlib
import json
from dataclasses import dataclass

from petac_imaging.refusal import Refusal
from petac_jobs.settings.loading import mistake
from petac_jobs.settings.schema import Rule, Settings
from petac_models.bundles.bundle import Bundle
from petac_models.bundles.card import Card
from petac_models.bundles.registry import find_bundle, installed


@dataclass(frozen=True)
class Choices:
    """What a REST request may ask for. None leaves the choice to the rules."""

    model: str | None = None
    outputs: tuple[str, ...] | None = None
    override: bool = False


@dataclass(frozen=True)
class Plan:
    """The model, options and destinations that the rules give a series."""

    model: str
    card: Card
    outputs: tuple[str, ...]
    override: bool
    deliveries: dict[str, list[str]]  # outputs by destination

    @property
    def digest(self) -> str:
        """A hash of what decides the result. Destinations are no part of it."""
        return hashlib.sha256(json.dumps([self.card.sha256, self.outputs, self.override]).encode()).hexdigest()


def offered_models(settings: Settings) -> dict[str, Bundle]:
    """Return the models by the name that a request may use. Only the settings may name a folder."""
    configured = (find_bundle(model, settings.data_dir) for model in settings.models.values())
    return {bundle.card.name: bundle for bundle in configured} | installed(settings.data_dir)


def plan_for(settings: Settings, sender: str, via: str, tracer: str | None, choices: Choices) -> Plan:
    """Return the plan from the first rule that matches, and from the request's choices."""
    rule = next((rule for rule in settings.rules if rule.matches(sender, via, tracer)), Rule())
    model = _chosen_model(settings, choices.model) if choices.model else rule.model or settings.model
    card = find_bundle(model, settings.data_dir).card
    if lacking := set(choices.outputs or ()) - set(card.outputs):
        offer = ", ".join(card.outputs)
        raise Refusal("bad_option", f'Model {card.name} has no output "{min(lacking)}". Ask for some of: {offer}.')
    outputs = tuple(output for output in card.outputs if output in (choices.outputs or rule.outputs))
    sent: list[str] = sorted(set(rule.send) & set(outputs))
    return Plan(model, card, outputs, choices.override, dict.fromkeys(rule.send_to, sent) if sent else {})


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
        if lacking := named - set(card.outputs):
            raise mistake(f'rules[{index}]: model {card.name} makes no "{min(lacking)}"; take it out of the rule')
