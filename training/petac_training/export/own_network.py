"""A bundle from an ONNX file that was trained elsewhere, and a card that its author wrote. None of this needs torch."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from petac_imaging.facts import ScanFacts
from petac_imaging.phantom.scan import DEMO_SUV_FACTOR, demo_scan
from petac_imaging.refusal import Refusal
from petac_imaging.resample import resample
from petac_imaging.volume import Array, Unit, Volume
from petac_models.bundles.bundle import Bundle, write_bundle
from petac_models.bundles.card import Card
from petac_models.bundles.objections import suv_per_unit
from petac_models.bundles.registry import find_installed
from petac_models.checks.scan import SCAN_CHECKS
from petac_models.patching.hints import with_hints
from petac_models.patching.normalisation import Normalisation
from petac_models.patching.tiling import Tiling, cut
from petac_models.runtimes.offline import import_onnxruntime
from petac_training.recipe import read_toml, with_nulls

PHANTOM_SLICES = 48  # they hold lungs, tumour and liver
# These checks read an extra channel. Every other check of a result reads the synthetic CT.
EXTRA_FOR_CHECK = {
    "corrected_already": "corrected_logit",
    "expected_error_hu": "attenuation_error",
    "expected_uptake_error": "uptake_error",
}


def bundle_network(onnx_file: Path, card_file: Path, target: Path) -> Bundle:
    """Write a bundle. The answer in its self-test is onnxruntime's, which the runtime that serves must then match."""
    card, weights = read_card(card_file), onnx_file.read_bytes()
    sample = with_hints(sample_patch(card.tiling, card.normalisation), [1] * len(card.hints))
    return write_bundle(target, card, weights, sample, _output(weights, sample, card, onnx_file))


def read_card(path: Path) -> Card:
    """Read the [card] table of a TOML file."""
    tables = read_toml(path)
    if tables.keys() != {"card"} or not isinstance(tables["card"], dict):
        raise Refusal("bad_recipe", f"{path} must hold one table, [card], with everything else under it.")
    return card_with_checks(with_nulls(tables["card"]))


def card_with_checks(fields: dict[str, Any]) -> Card:
    """Return the card with these fields. Without `checks`, it gets those of the shipped model that it can run."""
    card = _validated_card(fields)
    if "checks" not in fields:
        usual = find_installed("default").card.checks
        return card.model_copy(update={"checks": {name: usual[name] for name in usual if not _lacking(card, name)}})
    for name in card.checks:
        if channel := _lacking(card, name):
            raise Refusal("bad_recipe", f"`card.checks.{name}` needs a channel that gives {channel}. Leave it out.")
    return card


def _validated_card(fields: dict[str, Any]) -> Card:
    """Return the card with these fields, or refuse the first that is wrong."""
    try:
        return Card.model_validate(fields)
    except ValidationError as error:
        # A misspelt key comes first, since it also explains why the right one is missing.
        fault = min(
            error.errors(), key=lambda one: one["type"] not in ("extra_forbidden", "unexpected_keyword_argument")
        )
        key, value = ".".join(map(str, ("card", *fault["loc"]))), fault["input"]
        problem = "is not valid" if isinstance(value, dict) else f"cannot be {value!r}"
        raise Refusal("bad_recipe", f"`{key}` {problem}: {fault['msg']}.") from error


def normalised(nac: Volume, facts: ScanFacts, card: Card) -> Volume:
    """Return a scan as this card's network gets it, before it is cut into patches."""
    on_grid = resample(nac, card.tiling.grid_for(nac.grid))
    scaled = on_grid.with_array(on_grid.array * suv_per_unit(card, nac.unit, facts))
    return scaled.with_array(card.normalisation.for_scan(scaled)(scaled.array), Unit.PROPORTIONAL)


def sample_patch(tiling: Tiling, normalisation: Normalisation) -> Array:
    """Cut the self-test's patch from the middle of the phantom, so that a bundle holds no patient's image."""
    volume = resample(_phantom_suv(), tiling.grid_for(_phantom_suv().grid))
    start = (np.subtract(volume.grid.shape, tiling.patch) // 2).tolist()
    patch = normalisation.for_scan(volume)(cut(volume.array, tuple(start), tiling.patch))
    return patch.reshape(1, 1, *tiling.network_patch)


@cache
def _phantom_suv() -> Volume:
    nac = demo_scan(slices=PHANTOM_SLICES).nac
    return nac.with_array(nac.array * DEMO_SUV_FACTOR, Unit.SUV_BW)


def _lacking(card: Card, check: str) -> str | None:
    """Return a channel that a check reads and the card does not give, if there is one."""
    if check in {definition.name for definition in SCAN_CHECKS}:
        return None
    given = {channel.name for channel in card.channels}
    return next((name for name in ("sct", EXTRA_FOR_CHECK.get(check, "sct")) if name not in given), None)


def _output(weights: bytes, sample: Array, card: Card, onnx_file: Path) -> Array:
    """Run the network on the sample, and refuse one that does not take and give what its card says."""

    def unusable(fault: str, remedy: str) -> Refusal:
        return Refusal("bad_bundle", f"{onnx_file} is not a usable network: {fault}. {remedy}")

    onnxruntime = import_onnxruntime()
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4  # its errors are raised too
    try:
        session = onnxruntime.InferenceSession(weights, settings, ["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no base class
        reason = " ".join(str(error).split())[-200:]
        remedy = "Export it as ONNX with its weights in that one file: in PyTorch, with external_data=False."
        raise unusable(f"onnxruntime cannot load it ({reason})", remedy) from error
    ports, answers = session.get_inputs(), session.get_outputs()
    if (len(ports), len(answers)) != (1, 1):
        raise unusable(f"it has {len(ports)} inputs and {len(answers)} outputs", "Join each into one, as channels.")
    mend = "Mend tiling.patch, hints or channels in the card, or export the network again."
    try:
        (output,) = session.run(None, {ports[0].name: sample})
    except Exception as error:
        fault = f"it takes {ports[0].type} of shape {ports[0].shape}, and fails on the card's {list(sample.shape)}"
        raise unusable(fault, mend) from error
    if output.shape != (wanted := (1, len(card.channels), *sample.shape[2:])):
        raise unusable(f"it gives the shape {list(output.shape)}, and the card says {list(wanted)}", mend)
    if not np.isfinite(output).all():
        raise unusable("it gives values that are not finite for a simulated scan", "Check the card's normalisation.")
    return output
