"""The shipped method: attenuation, and a smooth gain and offset that turn the NAC into the corrected PET."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.functional import avg_pool3d, binary_cross_entropy_with_logits
from torch.optim import AdamW, Muon, Optimizer

from petac_models.patching.channels import Extra, LogRatio, Offset, RelativeAttenuation
from petac_training.method import Batch, Method
from petac_training.networks.default import LIGHT_BELOW, DefaultNetwork, Estimates, doubled
from petac_training.networks.layers import Convolution, folded
from petac_training.networks.physics import paths

# Too much uptake in lung costs three times as much as too little. With equal costs, the lungs of held-out simulated
# patients came out a fifth too active, since the edges of an unseen lung are found less well than those in training.
LUNG_LEAN = 0.5


@dataclass(frozen=True)
class DefaultSettings:
    width: int = 32
    learning_rate: float = 1e-3
    weight_decay: float = 0.05
    decoy_share: float = 0.05  # of the patches show a corrected PET, which the network must recognise
    untold_share: float = 0.15  # of the patches come without their hint, as from a header that lacks it
    # The weights of the loss terms
    attenuation: float = 1.0
    rough_attenuation: float = 0.2
    tissue_classes: float = 0.15
    line_integrals: float = 0.4
    uptake: float = 0.4
    regional_uptake: float = 0.2
    lung_uptake: float = 0.2
    peak_uptake: float = 0.1
    doubt: float = 0.1
    recognition: float = 0.2


class Training(Method):
    Settings = DefaultSettings
    needs = ("nac", "ac", "sct")
    hints = ("septa",)
    channels = (
        RelativeAttenuation(),
        LogRatio(),
        Offset(),
        Extra("attenuation_error"),
        Extra("uptake_error"),
        Extra("corrected_logit", None),
    )
    correction = "ratio"
    network: DefaultNetwork

    def __init__(self, settings: DefaultSettings) -> None:
        super().__init__()
        self.settings = settings
        self.network = DefaultNetwork(settings.width)

    def optimisers(self) -> dict[str, list[Optimizer]]:
        matrices = [module.weight for module in self.network.modules() if isinstance(module, Convolution)]
        others = [one for one in self.network.parameters() if not any(one is matrix for matrix in matrices)]
        rate, decay = self.settings.learning_rate, self.settings.weight_decay
        muon = Muon(matrices, rate, decay, ns_steps=4, adjust_lr_fn="match_rms_adamw")
        # At the full rate, the heads swing the uptake of whole scans by a fifth from one step to the next.
        return {"network": [muon, AdamW(others, rate / 4, (0.9, 0.99), weight_decay=0, fused=True)]}

    def rate(self, fraction: float) -> float:
        return min(0.02 + fraction / 0.01, 1.0, 0.01 + (1 - fraction) / 0.8)

    def updates(self, batch: Batch) -> Iterator[tuple[str, dict[str, Tensor]]]:
        chance, halo, untold = torch.rand(3, len(batch["input"]), 1, 1, 1, 1).to(batch["input"].device)
        decoy, told = (chance < self.settings.decoy_share).float(), untold >= self.settings.untold_share
        terms = _terms(self.network, batch, decoy, (2 * halo - 0.7).relu(), told)
        yield "network", {name: getattr(self.settings, name) * term for name, term in terms.items()}

    def errors(self, batch: Batch) -> dict[str, tuple[Tensor, Tensor]]:
        mu, log_gain, offset = self.network(batch["input"]).split(1, dim=1)[:3]
        body = batch["seen"] * (batch["sct"] > 0.1)
        error = ((batch["nac"].relu() * log_gain.exp() + offset).relu() - batch["ac"]) * body
        return {
            "uptake_error": (error.abs().sum(), (batch["ac"] * body).sum()),
            "uptake_nmse": (error.square().sum(), (batch["ac"] * body).square().sum()),
            "attenuation_error": (((mu.relu() - batch["sct"]).abs() * body).sum(), body.sum()),
        }


def _terms(network: DefaultNetwork, batch: Batch, decoy: Tensor, halo: Tensor, told: Tensor) -> dict[str, Tensor]:
    # A decoy often has a halo around the body, so that a clean background is not what gives it away.
    corrected = batch["ac"] + halo * batch["nac"] * (batch["sct"] < 0.1)
    nac, septa = batch["input"].split(1, dim=1)
    found = network.estimates(torch.where(decoy > 0, corrected, nac), septa[..., :1, :1, :1] * told)
    with torch.autocast(decoy.device.type, enabled=False):
        body = avg_pool3d(batch["seen"] * (batch["sct"] > 0.1), 2)
        logit = found.corrected_logit
        mistakes = decoy * functional.softplus(-logit) + 0.2 * (1 - decoy) * functional.softplus(logit)
        recognition = (_sum(mistakes * body) / (_sum(body) + 12)).mean()
        return losses(found, {**batch, "seen": batch["seen"] * (1 - decoy)}) | {"recognition": recognition}


def losses(found: Estimates, batch: Batch) -> dict[str, Tensor]:
    """Before their weights."""
    body = batch["seen"] * (batch["sct"] > 0.1)
    # A slab of shins counts for less than one of trunk, but for more than its size.
    size = (_sum(body) * 0.25 * body[0].numel()).sqrt() + 1e-3 * body[0].numel()
    of_attenuation, mu_error = _attenuation_losses(found, batch, size)
    of_uptake, uptake_error = _uptake_losses(found, batch, body, size)
    doubt = (found.errors - torch.cat([mu_error, uptake_error], dim=1).detach()).square()
    terms = of_attenuation | of_uptake | {"doubt": 8 * _sum(doubt * avg_pool3d(batch["seen"], 2)) / size}
    return {name: term.mean() for name, term in terms.items()}


def _attenuation_losses(found: Estimates, batch: Batch, size: Tensor) -> tuple[dict[str, Tensor], Tensor]:
    def excess(mu: Tensor, truth: Tensor) -> Tensor:
        """Attenuation is clipped at zero when it is served, so anything below that is right in air."""
        return torch.where(truth > 0.005, mu - truth, mu.relu())

    seen, truth = folded(batch["seen"]), folded(batch["sct"])
    error = seen * excess(found.mu, truth)
    rough_error = avg_pool3d(batch["seen"], 4) * excess(found.rough_mu, avg_pool3d(batch["sct"], 4))
    dense = ((truth - 0.25) / 0.65).clamp(0, 1)
    classes = binary_cross_entropy_with_logits(found.dense_logit, dense, reduction="none")
    light = binary_cross_entropy_with_logits(found.light_logit, (truth + 0.01) / LIGHT_BELOW, reduction="none")
    return {
        "attenuation": _sum(error.abs()) / size,
        "rough_attenuation": 64 * _sum(rough_error.abs()) / size,
        "tissue_classes": _sum(seen * (classes + light * (truth < 0.4))) / size,
        "line_integrals": paths(avg_pool3d(error.mean(dim=1, keepdim=True), (1, 2, 2))).abs(),
    }, error.abs().mean(dim=1, keepdim=True)


def _uptake_losses(found: Estimates, batch: Batch, body: Tensor, size: Tensor) -> tuple[dict[str, Tensor], Tensor]:
    truth = batch["ac"]
    log_gain, offset = doubled(found.gain_and_offset).split(1, dim=1)
    uptake = batch["nac"].relu() * log_gain.clamp(max=8).exp() + offset
    error = batch["seen"] * (torch.where(body > 0, uptake, uptake.relu()) - truth)
    # Errors count relative to the local uptake, but only by its square root above the usual level: hot is what gets
    # measured.
    usual = _sum((truth * body).relu().sqrt()).square() / (_sum(body).square() + 1) + 1e-3
    nearby, in_body = avg_pool3d(truth, 2).relu(), avg_pool3d(error * body, 2)
    scale = usual * (0.15 + nearby / usual).sqrt()
    # Lungs and lesions are what a physicist looks at, and too faint or too small to count in a mean over the body.
    lung = batch["seen"] * (batch["sct"] < LIGHT_BELOW) * _enclosed((batch["sct"] > 0.7).float())
    lung_error = _sum(error * lung) / (_sum(truth * lung) + 0.016 * usual * size)
    around = doubled(_smoothed(avg_pool3d(nearby, 2)))
    peaks = (nearby / (around + 0.5 * usual) - 1.5).clamp(0, 1) * avg_pool3d(body, 2)
    return {
        "uptake": 8 * _sum(avg_pool3d(error.abs() * (0.3 + 0.7 * body), 2) / scale) / size,
        "regional_uptake": 64 * _sum(avg_pool3d(in_body / scale, 2).abs()) / size,
        "lung_uptake": lung_error.abs() + LUNG_LEAN * lung_error,
        "peak_uptake": _sum(peaks * in_body.abs() / (nearby + usual)) / (_sum(peaks) + 30),
    }, (avg_pool3d(error.abs(), 2) / (nearby + 0.15 * usual)).clamp(max=1)


def _enclosed(tissue: Tensor) -> Tensor:
    """Where there is tissue to the left, to the right, in front and behind."""
    rows, columns = tissue.cumsum(-2), tissue.cumsum(-1)
    return (rows > 0) & (rows < rows[..., -1:, :]) & (columns > 0) & (columns < columns[..., -1:])


def _smoothed(values: Tensor) -> Tensor:
    """Padded by hand: torch's pooling refuses an image that is thinner than its kernel."""
    total, count = (avg_pool3d(functional.pad(one, (1,) * 6), 3, 1) for one in (values, torch.ones_like(values)))
    return total / count


def _sum(values: Tensor) -> Tensor:
    """For each patch."""
    return values.sum(dim=(1, 2, 3, 4), keepdim=True)
