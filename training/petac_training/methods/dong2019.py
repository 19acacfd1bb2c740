"""Dong et al. 2019: a 3D CycleGAN between the NAC and the CT, trained on pairs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.optim import Adam, Optimizer

from petac_imaging.body import TISSUE_ABOVE_HU
from petac_models.patching.channels import Hounsfield
from petac_training.losses import absolute_error, cross_entropy, gradient_magnitude_distance
from petac_training.method import Batch, Method
from petac_training.networks.dong import Generator, Norm, discriminator
from petac_training.optimisers import GAN_BETAS, falling_in_second_half, muon_and_adam

HOUNSFIELD = Hounsfield()
WARM_UP_SQUARED = 20.0  # the squared error then outweighs the absolute one beyond 100 HU


@dataclass(frozen=True)
class CycleGanSettings:
    width: PositiveInt  # maps of the first layer
    growth: PositiveInt  # the dense blocks' k
    dense_blocks: PositiveInt
    learning_rate: NonNegativeFloat
    steps_without_cycle: NonNegativeInt
    adversarial: NonNegativeFloat  # lambda_adv
    cycle: NonNegativeFloat  # lambda^cycle
    synthetic: NonNegativeFloat  # lambda^syn
    absolute: NonNegativeFloat  # lambda_MAL
    gradient: NonNegativeFloat  # lambda_GML
    warm_up_steps: NonNegativeInt = 0  # in which the CT's generator learns alone
    steps_without_adversary: NonNegativeInt = 0
    norm: Norm = "instance"  # of the generators' layers
    optimiser: Literal["adam", "muon"] = "adam"  # of the generators


class Training(Method):
    Settings = CycleGanSettings
    needs = ("sct",)
    channels = (HOUNSFIELD,)
    correction = "physics"

    def __init__(self, settings: CycleGanSettings) -> None:
        super().__init__()
        self.settings = settings
        self.network = Generator(settings.width, settings.growth, settings.dense_blocks, settings.norm)
        self.inverse = Generator(settings.width, settings.growth, settings.dense_blocks, settings.norm)
        self.discriminators = nn.ModuleDict({"ct": discriminator(settings.width), "nac": discriminator(settings.width)})
        self.steps_done = nn.Buffer(torch.tensor(0))

    def optimisers(self) -> dict[str, list[Optimizer]]:
        generators, rate = [*self.network.parameters(), *self.inverse.parameters()], self.settings.learning_rate
        by_muon = self.settings.optimiser == "muon"
        return {
            "generators": muon_and_adam(generators, rate) if by_muon else [Adam(generators, rate, GAN_BETAS)],
            "discriminators": [Adam(self.discriminators.parameters(), rate, GAN_BETAS)],
        }

    def rate(self, fraction: float) -> float:
        return falling_in_second_half(fraction)

    def after_step(self, fraction: float) -> None:
        self.steps_done.add_(1)

    def updates(self, batch: Batch) -> Iterator[tuple[str, dict[str, Tensor]]]:
        seen, weights = batch["seen"], self.settings
        real = {"ct": torch.where(seen > 0, batch["sct"], -1.0), "nac": batch["input"].clamp(-1, 1)}  # tanh's range

        def consistency_terms(name: str, images: dict[str, Tensor], weight: float) -> dict[str, Tensor]:
            terms = {}
            for kind, share, distance in (
                ("absolute", weights.absolute, absolute_error),
                ("gradient", weights.gradient, gradient_magnitude_distance),
            ):
                distances = [distance(image, real[modality], seen) for modality, image in images.items()]
                terms[f"{name}_{kind}"] = weight * share * torch.stack(distances).sum()
            return terms

        fake = {"ct": self.network(batch["input"])}
        if self.steps_done < weights.warm_up_steps:
            # An absolute error fills the lungs with water until they are more likely than not, and so learns them late.
            fading = 1 - self.steps_done / weights.warm_up_steps
            squared = WARM_UP_SQUARED * fading * ((fake["ct"].float() - real["ct"]).square() * seen).mean()
            yield "generators", consistency_terms("synthetic", fake, weights.synthetic) | {"squared": squared}
            return
        fake["nac"] = self.inverse(real["ct"])
        consistencies = consistency_terms("synthetic", fake, weights.synthetic)
        # The paired loss goes first, to settle what is bright. From random weights the far heavier cycle loss often
        # locks in a negative image, which satisfies it just as well.
        if weights.cycle and self.steps_done >= weights.steps_without_cycle:
            cycled = {"ct": self.network(fake["nac"]), "nac": self.inverse(fake["ct"])}
            consistencies |= consistency_terms("cycle", cycled, weights.cycle)

        def adversarial_loss(images: dict[str, Tensor], as_real: bool) -> Tensor:
            # Real and fake images are blanked alike, so that the edge of the CT's view gives a discriminator no clue.
            blanked = {name: torch.where(seen > 0, image, -1.0) for name, image in images.items()}
            return torch.stack(
                [cross_entropy(self.discriminators[name](blanked[name]), as_real) for name in real]
            ).sum()

        # A generator that meets its discriminator too early draws textures in place of anatomy.
        contested = weights.adversarial and self.steps_done >= weights.steps_without_adversary
        terms = {"adversarial": weights.adversarial * adversarial_loss(fake, as_real=True)} if contested else {}
        yield "generators", terms | consistencies
        if contested:
            on_fake = adversarial_loss({name: image.detach() for name, image in fake.items()}, as_real=False)
            yield "discriminators", {"fake": on_fake, "real": adversarial_loss(real, as_real=True)}

    def errors(self, batch: Batch) -> dict[str, tuple[Tensor, Tensor]]:
        hu_per_unit = (HOUNSFIELD.high_hu - HOUNSFIELD.low_hu) / 2
        error_hu = (self.network(batch["input"]).float() - batch["sct"]).abs() * hu_per_unit * batch["seen"]
        tissue = ((batch["sct"] + 1) * hu_per_unit + HOUNSFIELD.low_hu > TISSUE_ABOVE_HU) * batch["seen"]
        return {
            "mae_hu": (error_hu.sum(), batch["seen"].sum()),
            "tissue_mae_hu": ((error_hu * tissue).sum(), tissue.sum()),
        }
