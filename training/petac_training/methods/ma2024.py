"""Ma et al. 2024: Pix2Pix from a slice of the NAC to a slice of the corrected PET."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor
from torch.optim import Adam, Optimizer

from petac_models.patching.channels import Suv
from petac_training.losses import absolute_error, cross_entropy
from petac_training.method import Batch, Method
from petac_training.networks.ma import Generator, PatchGAN
from petac_training.optimisers import GAN_BETAS, falling_in_second_half


@dataclass(frozen=True)
class Pix2PixSettings:
    width: PositiveInt  # maps of the first layer
    levels: Annotated[int, Field(ge=2)]  # each halves the slice
    learning_rate: NonNegativeFloat
    l1: NonNegativeFloat  # against an adversarial loss of weight 1
    clip_suv: Annotated[float, Field(ge=1)]
    falling_rate: bool = False  # the learning rate falls to zero over the second half, as in Pix2Pix


class Training(Method):
    Settings = Pix2PixSettings
    needs = ("pet",)
    correction = "direct"

    def __init__(self, settings: Pix2PixSettings) -> None:
        super().__init__()
        self.settings, self.channels = settings, (Suv(settings.clip_suv),)
        self.network = Generator(settings.width, settings.levels)
        self.discriminator = PatchGAN(settings.width)

    def optimisers(self) -> dict[str, list[Optimizer]]:
        networks = {"generator": self.network, "discriminator": self.discriminator}
        rate = self.settings.learning_rate
        return {name: [Adam(one.parameters(), rate, GAN_BETAS, fused=True)] for name, one in networks.items()}

    def rate(self, fraction: float) -> float:
        return falling_in_second_half(fraction) if self.settings.falling_rate else 1.0

    def updates(self, batch: Batch) -> Iterator[tuple[str, dict[str, Tensor]]]:
        nac, real = batch["input"], batch["pet"]
        fake = self.network(nac)
        # Isola et al. halve the discriminator's loss, to slow it against the generator.
        on_fake = cross_entropy(self.discriminator(nac, fake.detach()), real=False) / 2
        yield "discriminator", {"fake": on_fake, "real": cross_entropy(self.discriminator(nac, real), real=True) / 2}
        adversarial = cross_entropy(self.discriminator(nac, fake), real=True)
        l1 = self.settings.l1 * absolute_error(fake, real, batch["seen"])
        yield "generator", {"adversarial": adversarial, "l1": l1}

    def errors(self, batch: Batch) -> dict[str, tuple[Tensor, Tensor]]:
        error = self.network(batch["input"]).float().clamp(0, 1) - batch["pet"]
        return {"nmse": (error.square().sum(), batch["pet"].square().sum())}
