"""What the training loop asks of a method."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from importlib import import_module
from pkgutil import iter_modules
from typing import Any, ClassVar

from torch import Tensor, nn
from torch.optim import Optimizer

from petac_models.patching.channels import Channel
from petac_models.patching.hints import Hint
from petac_training import methods
from petac_training.recipe import Recipe, from_table, recipe_error

Batch = Mapping[str, Tensor]
"""Patches as (batch, channel, *patch): the network's `input`, `seen`, and what the method `needs` of

nac       the uncorrected PET over its robust level
ac        the corrected PET on the scale of `nac`
ct        in HU
sct, pet  the target for the method's channel of that name, encoded

`seen` is 0 beyond the ends of the scan and, for a method that uses the CT, where the CT did not look.
"""


class Method(nn.Module, ABC):
    """Networks, losses and optimisers. It is built from its `Settings`."""

    Settings: ClassVar[type]  # a dataclass, filled from the recipe's [settings]
    needs: ClassVar[tuple[str, ...]]
    hints: ClassVar[tuple[Hint, ...]] = ()  # further channels of the input
    channels: tuple[Channel, ...]  # what the network's outputs mean
    correction: ClassVar[str]  # the card's route to a corrected PET
    network: nn.Module

    @abstractmethod
    def optimisers(self) -> dict[str, list[Optimizer]]:
        """Build the optimisers, under the names that `updates` gives."""

    @abstractmethod
    def updates(self, batch: Batch) -> Iterator[tuple[str, dict[str, Tensor]]]:
        """Yield each update of one step: the name of its optimisers, and its weighted loss terms.

        The loop has applied one update by the time that it asks for the next.
        """

    @abstractmethod
    def errors(self, batch: Batch) -> dict[str, tuple[Tensor, Tensor]]:
        """Return validation errors as numerator and denominator, to sum over an exam. The first picks the best step."""

    def rate(self, fraction: float) -> float:
        """Return the factor on every learning rate once this fraction of the training is done."""
        return 1.0

    def after_step(self, fraction: float) -> None:
        """Do whatever must follow the last update of a step."""


def build_method(recipe: Recipe) -> Method:
    """Build the recipe's method, with new weights and checked settings."""
    names = [found.name for found in iter_modules(methods.__path__)]
    kind: Any = None
    if recipe.method in names:
        kind = getattr(import_module(f"{methods.__name__}.{recipe.method}"), "Training", None)
    if kind is None:
        raise recipe_error("method", f"must be one of {', '.join(names)}, not {recipe.method!r}")
    return kind(from_table(kind.Settings, recipe.settings, "settings"))
