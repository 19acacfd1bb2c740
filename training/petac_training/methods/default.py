"""The shipped method: attenuation, and an estimate of the corrected PET, trained through the formula of serving."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.functional import avg_pool3d, binary_cross_entropy_with_logits
from torch.optim import AdamW, Muon, Optimizer

from petac_imaging.physics.attenuation import WATER_MU_PER_CM
from petac_imaging.physics.table import Table
from petac_imaging.resample import FWHM_PER_SIGMA
from petac_models import detail
from petac_models.patching.channels import Extra, LogRatio, Offset, RelativeAttenuation
from petac_training.method import Batch, Method
from petac_training.networks.default import LIGHT_BELOW, DefaultNetwork, Estimates, doubled
from petac_training.networks.layers import Convolution, folded, unfolded
from petac_training.networks.physics import paths

VOXEL_MM = detail.VOXEL_MM / 2
# Too much uptake in lung costs three times as much as too little. With equal costs, the lungs of held-out simulated
# patients came out a fifth too active, since the edges of an unseen lung are found less well than those in training.
LUNG_LEAN = 0.5
# Attenuation over water's at 47 HU, above which one HU adds little more than half as much, and at 150 HU.
BONE_BREAK, BONE_ABOVE = 1.047, 1.1016
INSERTED_LESIONS = 12  # in a patch, at most


@dataclass(frozen=True)
class DefaultSettings:
    width: int = 32
    learning_rate: float = 1e-3
    weight_decay: float = 0.05
    decoy_share: float = 0.05  # of the patches show a corrected PET, which the network must recognise
    untold_share: float = 0.2  # of the hints are withheld, as by a header that lacks them
    insertion_share: float = 0.5  # of the patches are given faint lesions, which must change nothing else
    halo_share: float = 0.6  # of the patches are given another halo, which must change nothing
    # The weights of the loss terms
    attenuation: float = 1.0
    rough_attenuation: float = 0.2
    tissue_classes: float = 0.15
    bone: float = 0.04
    line_integrals: float = 0.4
    uptake: float = 0.3
    estimate: float = 0.1
    regional_uptake: float = 0.2
    lung_uptake: float = 0.2
    peak_uptake: float = 0.1
    inserted_lesions: float = 0.08
    doubt: float = 0.1
    recognition: float = 0.2


class Training(Method):
    Settings = DefaultSettings
    needs = ("nac", "ac", "sct")
    hints = ("septa", "time_of_flight", "scatter_corrected")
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
        settings, device = self.settings, batch["input"].device
        chance, halo, inserting, altering = torch.rand(4, len(batch["input"]), 1, 1, 1, 1).to(device)
        decoy = (chance < settings.decoy_share).float()
        hints = _unreliable(batch["input"][:, 1:, :1, :1, :1], settings.untold_share)
        with torch.autocast(device.type, enabled=False):
            batch = with_lesions(batch, inserting < settings.insertion_share)
            batch = with_other_halo(batch, altering < settings.halo_share)
        # A decoy often has a halo around the body, so that a clean background is not what gives it away.
        corrected = batch["ac"] + (2 * halo - 0.7).relu() * batch["nac"] * (batch["sct"] < 0.1)
        found = self.network.estimates(torch.where(decoy > 0, corrected, batch["nac"]), hints)
        with torch.autocast(device.type, enabled=False):
            terms = losses(found, {**batch, "seen": batch["seen"] * (1 - decoy)})
            terms["recognition"] = _recognition_loss(found.corrected_logit, batch, decoy)
        yield "network", {name: getattr(settings, name) * term for name, term in terms.items()}

    def errors(self, batch: Batch) -> dict[str, tuple[Tensor, Tensor]]:
        found = self.network.estimates(batch["nac"], batch["input"][:, 1:])
        with torch.autocast(batch["nac"].device.type, enabled=False):
            body, mu = batch["seen"] * (batch["sct"] > 0.1), unfolded(found.mu).relu()
            error = (corrected_pet(found, batch)[0].relu() - batch["ac"]) * body
            bone, true_bone = body * (mu > BONE_ABOVE), body * (batch["sct"] > BONE_ABOVE)
        return {
            "uptake_error": (error.abs().sum(), (batch["ac"] * body).sum()),
            "uptake_nmse": (error.square().sum(), (batch["ac"] * body).square().sum()),
            "attenuation_error": (((_as_hu(mu) - _as_hu(batch["sct"])).abs() * body).sum(), body.sum()),
            "bone_dice": (2 * (bone * true_bone).sum(), bone.sum() + true_bone.sum()),
        }


def corrected_pet(found: Estimates, batch: Batch) -> tuple[Tensor, Tensor]:
    """Return the corrected PET as serving makes it, but not yet clipped at zero, and the network's own estimate."""
    nac, seen, spacing_mm = batch["nac"].relu(), batch["seen"], (VOXEL_MM, VOXEL_MM, VOXEL_MM)
    log_ratio, offset = doubled(found.gain_and_offset).split(1, dim=1)
    estimate = nac * log_ratio.clamp(max=8).exp() + offset
    gain = _physical_gain(found.mu.relu().mean(dim=1, keepdim=True))
    convert = partial(torch.as_tensor, device=nac.device)
    smooth = detail.smooth_part(estimate * seen, nac * seen, gain, spacing_mm, convert)
    # A patch may reach past the end of its scan, where serving has no voxels to blur.
    return nac * gain + doubled(smooth / (detail.blurred(seen, spacing_mm, convert) + 1e-6)), estimate


def with_lesions(batch: Batch, chosen: Tensor) -> Batch:
    """Add faint spots to the corrected PET of the chosen patches, and to their NAC as attenuation dims them.

    The batch gains `spots`: what was added, over the usual uptake.
    """
    truth, device = batch["ac"], batch["ac"].device
    body = batch["seen"] * (batch["sct"] > 0.1)
    odds = avg_pool3d(body, 2).square()
    places = torch.multinomial(odds.flatten(1).cpu() + 1e-9, INSERTED_LESIONS, replacement=True)
    fwhm_mm, height, present = torch.rand(3, *places.shape, 1)
    profiles = []
    for place, size in zip(torch.unravel_index(places, odds.shape[2:]), truth.shape[2:], strict=True):
        away_mm = VOXEL_MM * (torch.arange(size) - 2 * (place + torch.rand(place.shape))[..., None] + 0.5)
        profiles.append((-0.5 * (away_mm * FWHM_PER_SIGMA / (9 + 12 * fwhm_mm)) ** 2).clamp(min=-20).exp().to(device))
    heights = (0.7 * 8**height * (present < torch.rand(len(places), 1, 1))).to(device)
    spots = torch.einsum("bkz,bky,bkx->bzyx", heights * profiles[0], *profiles[1:])[:, None]
    spots = spots * body * chosen
    added, gain = spots * _usual_uptake(truth, body), _physical_gain(avg_pool3d(batch["sct"], 2))
    return {**batch, "ac": truth + added, "nac": batch["nac"] + added / gain, "spots": spots}


def with_other_halo(batch: Batch, chosen: Tensor) -> Batch:
    """Brighten or dim the air around the body in the chosen patches' NAC, and give some a bright ring far out.

    The halo depends on details of a scanner that the simulator does not have. A network that reads the scatter from
    its exact shape is off by a sixth on another program's scans.
    """
    nac, air = batch["nac"], batch["sct"] < 0.03
    near = 1 - avg_pool3d(air.float(), (2, 4, 4))
    for _ in range(2):
        near = _smoothed(near)
    far = (1 - near / 0.3).clamp(min=0) ** 3  # it rises from 0 to 1 between 1 and 5 cm from the skin
    level, tilt_y, tilt_x = torch.randn(3, len(nac), 1, 1, 1, 1).to(nac.device)
    radius_mm, height, masked = torch.rand(3, len(nac), 1, 1, 1, 1).to(nac.device)
    y_mm, x_mm = ((torch.arange(size, device=nac.device) - size / 2) * VOXEL_MM for size in nac.shape[3:])
    tilt = (tilt_y * y_mm[:, None] + tilt_x * x_mm) / 800
    far = functional.interpolate(far, size=nac.shape[2:], mode="trilinear") * (air & chosen)
    factor = (0.7 * level + tilt).exp() * (masked > 0.08)
    rim = (torch.hypot(y_mm[:, None], x_mm) - 230 - 90 * radius_mm).abs() < VOXEL_MM
    factor = factor * (1 + rim * (24 * height - 18).relu())
    return {**batch, "nac": nac * (1 + far * (factor - 1))}


def losses(found: Estimates, batch: Batch) -> dict[str, Tensor]:
    """Return the loss terms on attenuation, uptake and expected error, before their weights."""
    body = batch["seen"] * (batch["sct"] > 0.1)
    # A slab of shins counts for less than one of trunk, but for more than its size.
    size = (_sum(body) * 0.25 * body[0].numel()).sqrt() + 0.02 * body[0].numel()
    of_attenuation, mu_error = _attenuation_losses(found, batch, size)
    of_uptake, uptake_error = _uptake_losses(found, batch, body, size)
    doubt = (found.errors - torch.cat([mu_error, uptake_error], dim=1).detach()).square()
    terms = of_attenuation | of_uptake | {"doubt": 8 * _sum(doubt * avg_pool3d(batch["seen"], 2)) / size}
    if "spots" in batch:  # they are too small to count in a mean over the body
        near = avg_pool3d(batch["spots"].clamp(max=1) * batch["seen"], 2)
        terms["inserted_lesions"] = _sum(near * (mu_error + 2 * uptake_error)) / (_sum(near) + 10)
    return {name: term.mean() for name, term in terms.items()}


def _attenuation_losses(found: Estimates, batch: Batch, size: Tensor) -> tuple[dict[str, Tensor], Tensor]:
    def excess(mu: Tensor, truth: Tensor) -> Tensor:
        """Return the error. Attenuation is clipped at zero when it is served, so anything below is right in air."""
        return torch.where(truth > 0.005, mu - truth, mu.relu())

    seen, truth = folded(batch["seen"]), folded(batch["sct"])
    error, hu_error = seen * excess(found.mu, truth), seen * excess(_as_hu(found.mu), _as_hu(truth)).abs()
    rough_error = avg_pool3d(batch["seen"], 4) * excess(found.rough_mu, avg_pool3d(batch["sct"], 4))
    dense = ((truth - 0.25) / 0.65).clamp(0, 1)
    classes = binary_cross_entropy_with_logits(found.dense_logit, dense, reduction="none")
    light = binary_cross_entropy_with_logits(found.light_logit, (truth + 0.01) / LIGHT_BELOW, reduction="none")
    # An absolute error draws bone only where it is more likely than not, which leaves most of the trunk's out.
    bone, true_bone = seen * ((found.mu - BONE_ABOVE) / 0.025).sigmoid(), seen * (truth > BONE_ABOVE)
    return {
        "attenuation": _sum(hu_error) / size,
        "rough_attenuation": 64 * _sum(rough_error.abs()) / size,
        "tissue_classes": _sum(seen * (classes + light * (truth < 0.4))) / size,
        "bone": 1 - (2 * _sum(bone * true_bone) + 100) / (_sum(bone + true_bone) + 100),
        "line_integrals": paths(avg_pool3d(error.mean(dim=1, keepdim=True), (1, 2, 2))).abs(),
    }, hu_error.mean(dim=1, keepdim=True)


def _uptake_losses(found: Estimates, batch: Batch, body: Tensor, size: Tensor) -> tuple[dict[str, Tensor], Tensor]:
    truth = batch["ac"]
    error, estimate_error = (
        batch["seen"] * (torch.where(body > 0, uptake, uptake.relu()) - truth) for uptake in corrected_pet(found, batch)
    )
    # Errors count relative to the local uptake, but only by its square root above the usual level: hot is what gets
    # measured.
    usual = _usual_uptake(truth, body)
    nearby, in_body, weight = avg_pool3d(truth, 2).relu(), avg_pool3d(error * body, 2), 0.3 + 0.7 * body
    scale = usual * (0.15 + nearby / usual).sqrt()
    # Lungs and lesions are what a physicist looks at, and too faint or too small to count in a mean over the body.
    lung = batch["seen"] * (batch["sct"] < LIGHT_BELOW) * _enclosed((batch["sct"] > 0.7).float())
    lung_error = _sum(error * lung) / (_sum(truth * lung) + 0.016 * usual * size)
    around = doubled(_smoothed(avg_pool3d(nearby, 2)))
    peaks = (nearby / (around + 0.5 * usual) - 1.5).clamp(0, 1) * avg_pool3d(body, 2)
    return {
        "uptake": 8 * _sum(avg_pool3d(error.abs() * weight, 2) / scale) / size,
        # Left free, the estimate would learn to undo the formula's blur, and so to cancel lesions again.
        "estimate": 8 * _sum(avg_pool3d(estimate_error.abs() * weight, 2) / scale) / size,
        "regional_uptake": 64 * _sum(avg_pool3d(in_body / scale, 2).abs()) / size,
        "lung_uptake": lung_error.abs() + LUNG_LEAN * lung_error,
        "peak_uptake": _sum(peaks * in_body.abs() / (nearby + usual)) / (_sum(peaks) + 30),
    }, (avg_pool3d(error.abs(), 2) / (nearby + 0.15 * usual)).clamp(max=1)


def _recognition_loss(logit: Tensor, batch: Batch, decoy: Tensor) -> Tensor:
    body = avg_pool3d(batch["seen"] * (batch["sct"] > 0.1), 2)
    mistakes = decoy * functional.softplus(-logit) + 0.2 * (1 - decoy) * functional.softplus(logit)
    return (_sum(mistakes * body) / (_sum(body) + 12)).mean()


def _unreliable(hints: Tensor, untold_share: float) -> Tensor:
    """Withhold some hints, and turn a few around: a header may list corrections that were not applied to its NAC."""
    chance = torch.rand(hints.shape).to(hints.device)
    turned = chance > torch.tensor([1, 0.98, 0.98], device=hints.device).view(-1, 1, 1, 1)
    return torch.where(turned, -hints, hints) * (chance >= untold_share)


def _physical_gain(relative_mu: Tensor) -> Tensor:
    """Return the gain on the usual table for every voxel, from attenuation at half the resolution."""
    patches = relative_mu.detach().cpu().numpy()[:, 0] * np.float32(WATER_MU_PER_CM)
    gains = np.stack([detail.physical_gain(mu, Table()) for mu in patches])
    return doubled(torch.as_tensor(gains[:, None], device=relative_mu.device))


def _as_hu(relative_mu: Tensor) -> Tensor:
    """Return (HU + 1000) / 1000."""
    return relative_mu + 0.882 * (relative_mu - BONE_BREAK).relu()


def _usual_uptake(truth: Tensor, body: Tensor) -> Tensor:
    """Return each patch's typical uptake, which a hot organ hardly raises. Without a body, it is the scan's level."""
    return ((_sum((truth * body).relu().sqrt()) + 1) / (_sum(body) + 1)).square() + 1e-3


def _enclosed(tissue: Tensor) -> Tensor:
    """Return where there is tissue to the left, to the right, in front and behind."""
    rows, columns = tissue.cumsum(-2), tissue.cumsum(-1)
    return (rows > 0) & (rows < rows[..., -1:, :]) & (columns > 0) & (columns < columns[..., -1:])


def _smoothed(values: Tensor) -> Tensor:
    """Average over 27 voxels. It pads by hand, since torch's pooling refuses an image thinner than its kernel."""
    total, count = (avg_pool3d(functional.pad(one, (1,) * 6), 3, 1) for one in (values, torch.ones_like(values)))
    return total / count


def _sum(values: Tensor) -> Tensor:
    """Return the sum of each patch."""
    return values.sum(dim=(1, 2, 3, 4), keepdim=True)
