"""Writing a run's bundle: the network, its card, and a self-test that it has passed."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import torch

from petac_imaging.refusal import Refusal
from petac_imaging.volume import Array
from petac_models.bundles.bundle import FILES, Bundle, write_bundle
from petac_models.bundles.card import Card
from petac_models.patching.channels import Channel
from petac_models.patching.hints import with_hints
from petac_models.runtimes.offline import import_onnxruntime
from petac_training.export.graph import to_onnx
from petac_training.export.own_network import card_with_checks, sample_patch
from petac_training.method import Method, build_method
from petac_training.patches.preparation import read_normalisation, takes_suv
from petac_training.recipe import merge, override, read_toml, recipe_error, with_nulls
from petac_training.runs import folder, provenance

# onnxruntime may differ from torch by these shares of a channel's largest value. Rounding has reached a tenth of the
# first and a fortieth of the second, in Dong's network, whose instance normalisation sums over whole patches.
LARGEST_SHARE, MEAN_SHARE = 2e-3, 2e-4
NEGLIGIBLE = 1e-6  # onnxruntime approximates tanh and the sigmoid, so its error does not shrink with their value
FROM_TRAINING = ("input_scale", "normalisation", "hints", "channels", "tiling", "weights_sha256")


def export(
    run: Path, target: Path, cards: Sequence[Path] = (), overrides: Sequence[str] = (), inherit_limits: bool = True
) -> tuple[Bundle, float]:
    """Write a run's bundle. Return it, and the largest difference between its network in onnxruntime and in torch."""
    if target.exists() and (not target.is_dir() or {path.name for path in target.iterdir()} & set(FILES)):
        raise Refusal("output_exists", f"{target} holds a model or is a file. Delete it, or export to a new folder.")
    record, kept = folder.read_record(run), folder.kept_weights(run)
    if not inherit_limits:
        record = replace(record, inherited={})
    method = build_method(record.recipe)
    folder.load_weights(method, kept)
    network = method.network.eval()

    given = reduce(merge, map(read_toml, cards), {"card": record.recipe.card})
    card = _card(record, method, kept["position"]["step"], target.resolve().name, override(given, overrides))
    patch = sample_patch(record.tiling, read_normalisation(record.normalisation))
    sample = with_hints(patch, [1] * len(card.hints))
    weights = to_onnx(network, torch.from_numpy(sample))
    # A second, different patch shows that tracing has fixed neither the batch size nor anything of the first.
    batch = np.concatenate([sample, with_hints(patch[..., ::-1], [0] * len(card.hints))])
    with torch.no_grad():
        expected = np.concatenate([network(one).numpy() for one in torch.from_numpy(batch).split(1)])
    session = import_onnxruntime().InferenceSession(weights, providers=["CPUExecutionProvider"])
    difference = checked_difference(session.run(None, {"input": batch})[0], expected, card.channels)
    return write_bundle(target, card, weights, sample, expected[:1]), difference


def checked_difference(found: Array, expected: Array, channels: Sequence[Channel]) -> float:
    """Return the largest difference between two outputs, or raise FloatingPointError if rounding cannot explain it.

    Each channel is held to its own size: a fixed limit would refuse large outputs, and pass any error in small ones.
    """
    difference = np.abs(found - expected)
    for index, channel in enumerate(channels):
        errors, size = difference[:, index], np.abs(expected[:, index]).max()
        within = errors.max() <= LARGEST_SHARE * size + NEGLIGIBLE and errors.mean() <= MEAN_SHARE * size + NEGLIGIBLE
        if not (within and np.isfinite(size)):
            raise FloatingPointError(
                f"The exported network differs from torch by up to {errors.max():.2g}, and {errors.mean():.2g} on "
                f"average, in its output `{channel.name}`, whose values reach {size:.2g}. Nothing was written. "
                "Look for a layer that is random, or that branches on its input, in evaluation mode."
            )
    return float(difference.max())


def _card(record: folder.RunRecord, method: Method, steps: int, name: str, tables: dict[str, Any]) -> Card:
    """Build the card from what the run knows, with the user's [card] table laid over it."""
    for key in sorted(tables.keys() - {"card"}):
        raise recipe_error(key, "cannot be set at export; only `card` can")
    if not isinstance(given := tables["card"], dict):
        raise recipe_error("card", "must be a table")
    for key in sorted(given.keys() & FROM_TRAINING):
        raise recipe_error(f"card.{key}", "follows from the training and cannot be set")
    given = provenance.over_inherited(record.inherited, with_nulls(given))
    in_suv = takes_suv(record.normalisation, method)
    known = {
        "name": name,
        "input_scale": provenance.input_scale(record, in_suv),
        "normalisation": record.normalisation,
        "hints": method.hints,
        "channels": [asdict(channel) for channel in method.channels],
        "correction": method.correction,
        "tiling": asdict(record.tiling),
        "scope": provenance.scope(record, in_suv),
    }
    card = card_with_checks(merge(known, given))
    # The recipe may add to these, but cannot hide what the cohort was.
    history = f"{provenance.trained_on(record, steps)} {card.trained_on}".strip()
    credits = tuple(dict.fromkeys([*card.credits, *record.credits]))
    return card.model_copy(update={"trained_on": history, "credits": credits})
