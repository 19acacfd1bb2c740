"""Whether a runtime, at some precision, gives the answer that the trained network gave."""

from dataclasses import dataclass

import numpy as np

from petac_models.bundles.bundle import Bundle, damaged, sampled
from petac_models.patching.inference import Network


@dataclass(frozen=True)
class Deviation:
    channel: str
    measure: str
    error: float
    limit: float

    @property
    def passed(self) -> bool:
        return self.error <= self.limit

    def __str__(self) -> str:
        return f"{self.channel}: {self.measure} {self.error:.2g} (limit {self.limit:g})"


def self_test(bundle: Bundle, network: Network) -> list[Deviation]:
    """Each channel's error on the bundle's sample, over the body, so that air cannot dilute it."""
    patch, expected = bundle.sample()
    output = sampled(network.run(patch))
    if output.shape != expected.shape:
        raise damaged(bundle.folder, "the network's output does not fit the card's patch size and channels")
    activity = sampled(patch)[0, 0]
    activity = activity - activity.min()
    body = activity >= activity.mean() / 4
    return [
        Deviation(
            channel.name,
            channel.measure,
            channel.error(channel.decode(found[body]), channel.decode(wanted[body]))
            if np.isfinite(found).all()
            else np.inf,
            channel.tolerance,
        )
        for channel, found, wanted in zip(bundle.card.channels, output[0], expected[0], strict=True)
    ]
