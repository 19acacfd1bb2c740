"""The shipped method: attenuation, and a smooth gain and offset that turn the NAC into the corrected PET."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.optim import AdamW, Muon, Optimizer

from petac_imaging.physics.attenuation import WATER_MU_PER_CM
from petac_models.patching.channels import Extra, LogRatio, Offset, RelativeAttenuation
from petac_training.method import Batch, Method
from petac_training.networks.default import Convolution, DefaultNetwork

LINE_ANGLES = 12
VOXEL_CM = 0.5


@dataclass(frozen=True)
class DefaultSettings:
    width: int = 32
    learning_rate: float = 8e-4
    weight_decay: float = 0.05
    attenuation: float = 1.0
    line_integrals: float = 0.3
    uptake: float = 0.5
    regional_uptake: float = 0.25
    decoy_share: float = 0.05  # of the steps show a corrected PET, which the network must recognise
    recognition: float = 0.3


class Training(Method):
    Settings = DefaultSettings
    needs = ("nac", "ac", "sct")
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
        matrices = [module.weight for module in self.network.trunk.modules() if isinstance(module, Convolution)]
        others = [one for one in self.network.parameters() if not any(one is matrix for matrix in matrices)]
        rate, decay = self.settings.learning_rate, self.settings.weight_decay
        muon = Muon(matrices, rate, decay, ns_steps=4, adjust_lr_fn="match_rms_adamw")
        return {"network": [muon, AdamW(others, rate, (0.9, 0.99), weight_decay=0, fused=True)]}

    def rate(self, fraction: float) -> float:
        return min(0.02 + fraction / 0.01, 1.0, 0.01 + (1 - fraction) / 0.8)

    def updates(self, batch: Batch) -> Iterator[tuple[str, dict[str, Tensor]]]:
        decoy = bool(torch.rand(()) < self.settings.decoy_share)
        output = self.network(_decoy(batch) if decoy else batch["input"])
        with torch.autocast(output.device.type, enabled=False):
            terms = {} if decoy else self.losses(output[:, :-1], batch)
            logit, body = output[:, -1:], batch["seen"] * (batch["sct"] > 0.1)
            mistakes = functional.softplus(-logit) if decoy else 0.2 * functional.softplus(logit)
            terms["recognition"] = self.settings.recognition * (mistakes * body).sum() / (body.sum() + 100)
        yield "network", terms

    def losses(self, output: Tensor, batch: Batch) -> dict[str, Tensor]:
        mu, log_gain, offset, expected_mu_error, expected_uptake_error = output.split(1, dim=1)
        seen, true_mu, true_uptake = batch["seen"], batch["sct"], batch["ac"]
        body = seen * (true_mu > 0.1)
        # A slab of shins counts for less than one of trunk, but for more than its size.
        size = (body.sum() * 0.25 * body.numel()).sqrt() + 1e-3 * body.numel()
        # Attenuation is clipped at zero when it is served, so anything below that is right in air.
        mu_error = seen * torch.where(true_mu > 0, mu - true_mu, mu.relu())
        lines = line_integrals(functional.avg_pool3d(mu_error, 2), 2 * VOXEL_CM) * WATER_MU_PER_CM

        # Errors count relative to the local uptake, but only by its square root above the usual level: hot is what
        # gets measured.
        usual = (true_uptake * body).sqrt().sum().square() / (body.sum().square() + 1) + 1e-3
        nearby = functional.interpolate(functional.avg_pool3d(true_uptake, 2), scale_factor=2.0)
        scale = usual * (0.15 + nearby / usual).sqrt()
        uptake = batch["nac"].relu() * log_gain.clamp(max=8).exp() + offset
        uptake_error = seen * (torch.where(body > 0, uptake, uptake.relu()) - true_uptake) / scale
        relative_error = uptake_error.detach() * scale / (nearby + 0.15 * usual)
        doubt = (expected_mu_error - mu_error.detach().abs()).square()
        doubt = doubt + (expected_uptake_error - relative_error.abs().clamp(max=1)).square()
        settings = self.settings
        return {
            "attenuation": settings.attenuation * mu_error.abs().sum() / size,
            "line_integrals": settings.line_integrals * lines.abs().mean(),
            "uptake": settings.uptake * (uptake_error.abs() * (0.3 + 0.7 * body)).sum() / size,
            "regional_uptake": settings.regional_uptake
            * 64
            * functional.avg_pool3d(uptake_error * body, 4).abs().sum()
            / size,
            "doubt": 0.1 * (doubt * seen).sum() / size,
        }

    def errors(self, batch: Batch) -> dict[str, tuple[Tensor, Tensor]]:
        mu, log_gain, offset = self.network(batch["input"]).split(1, dim=1)[:3]
        body = batch["seen"] * (batch["sct"] > 0.1)
        error = ((batch["nac"].relu() * log_gain.exp() + offset).relu() - batch["ac"]) * body
        return {
            "uptake_error": (error.abs().sum(), (batch["ac"] * body).sum()),
            "uptake_nmse": (error.square().sum(), (batch["ac"] * body).square().sum()),
            "attenuation_error": (((mu.relu() - batch["sct"]).abs() * body).sum(), body.sum()),
        }


def _decoy(batch: Batch) -> Tensor:
    """The corrected PET, often with a halo around the body, so that a clean background is not what gives it away."""
    return batch["ac"] + (2 * torch.rand(()) - 0.7).relu() * batch["nac"] * (batch["sct"] < 0.1)


def line_integrals(values: Tensor, pixel_cm: float) -> Tensor:
    """In-plane, at a few angles. Lines that miss the slice are zero."""
    rows, columns = values.shape[-2:]
    y, x = np.indices((rows, columns)).reshape(2, 1, -1) - np.array([rows - 1, columns - 1])[:, None, None] / 2
    angles = np.pi * (np.arange(LINE_ANGLES)[:, None] + 0.25) / LINE_ANGLES
    bins = int(np.hypot(rows, columns)) // 2 + 2  # two pixels wide
    index = np.floor((x * np.cos(angles) + y * np.sin(angles)) / 2 + bins / 2) + bins * np.arange(LINE_ANGLES)[:, None]
    pixels = values.reshape(-1, rows * columns).repeat(1, LINE_ANGLES)
    lines = values.new_zeros(len(pixels), LINE_ANGLES * bins)
    return lines.index_add(1, torch.from_numpy(index.astype(np.int64).ravel()).to(values.device), pixels) * pixel_cm / 2
