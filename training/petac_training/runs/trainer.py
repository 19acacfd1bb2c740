"""One step, one validation and one checkpoint of any method."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from petac_training.method import Batch, Method
from petac_training.recipe import Schedule
from petac_training.runs.folder import load_weights
from petac_training.runs.processes import ProcessGroup


@dataclass
class RunState:
    """How far a run has come."""

    step: int = 0
    seconds: float = 0.0  # of training and validation, before and after each resumption
    best_error: float = math.inf


class Trainer:
    """A method on its device, with its optimisers."""

    def __init__(self, method: Method, schedule: Schedule, processes: ProcessGroup) -> None:
        self.method, self.schedule, self.processes = method.to(processes.device), schedule, processes
        for parameter in method.parameters():
            parameter.data = processes.to_device(parameter.data)
        self.optimisers = method.optimisers()
        self._all = [optimiser for group in self.optimisers.values() for optimiser in group]
        self._rates = [group["lr"] for group in self._groups()]
        self.position = RunState()

    def step(self, batch: Batch, fraction: float) -> dict[str, float]:
        """Apply each of the method's updates, and return their loss terms. `fraction` of the run is done."""
        # Seeded by the step, so that a resumed run draws the same dropout as one that never stopped.
        seed = np.random.SeedSequence([self.schedule.seed, self.position.step, self.processes.rank])
        torch.manual_seed(int(seed.generate_state(1)[0]))
        for group, rate in zip(self._groups(), self._rates, strict=True):
            group["lr"] = rate * self.method.rate(fraction)
        updates = self.method.updates(self._on_device(batch))
        losses: dict[str, float] = {}
        while True:
            with self.processes.autocast(self.schedule.mixed_precision):
                update = next(updates, None)
            if update is None:
                break
            self._apply(*update)
            losses |= {f"{update[0]}/{name}": term.item() for name, term in update[1].items()}
        with torch.no_grad():
            self.method.after_step(fraction)
        self.position.step += 1
        return losses

    def _apply(self, name: str, terms: dict[str, Tensor]) -> None:
        optimisers = self.optimisers[name]
        parameters = [one for optimiser in optimisers for group in optimiser.param_groups for one in group["params"]]
        parameters = [parameter for parameter in parameters if parameter.requires_grad]
        loss = torch.stack([term.float() for term in terms.values()]).sum()
        loss.backward(inputs=parameters)
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        self.processes.average(gradients)
        norm = torch.nn.utils.get_total_norm(gradients)
        if not (norm + loss.detach()).isfinite():
            raise FloatingPointError(
                f"The {name} loss or its gradient is not finite at step {self.position.step + 1}. The last checkpoint "
                "is sound: resume with --set training.mixed_precision=false, or start again at a lower learning rate."
            )
        if self.schedule.clip_gradient:
            torch.nn.utils.clip_grads_with_norm_(parameters, self.schedule.clip_gradient, norm)
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()

    @torch.no_grad()
    def validate(self, exams: Iterable[Iterable[Batch]]) -> dict[str, float]:
        """Return each validation error's mean over the exams of all processes."""
        self.processes.average(buffer for buffer in self.method.buffers() if buffer.is_floating_point())
        self.method.eval()
        mine = [self._errors(batches) for batches in exams]
        self.method.train()
        values = defaultdict(list)
        for exam in (exam for share in self.processes.all_gather(mine) for exam in share):
            for name, value in exam.items():
                values[name].append(value)
        # An exam may lack what an error is about, such as bone.
        return {name: math.nan if np.isnan(found).all() else float(np.nanmean(found)) for name, found in values.items()}

    def _errors(self, batches: Iterable[Batch]) -> dict[str, float]:
        sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
        for batch in batches:
            with self.processes.autocast(self.schedule.mixed_precision):
                for name, parts in self.method.errors(self._on_device(batch)).items():
                    sums[name] += [float(part) for part in parts]
        return {name: float(total / weight) if weight else math.nan for name, (total, weight) in sums.items()}

    @torch.no_grad()
    def pictures(self, batch: Batch) -> dict[str, np.ndarray]:
        """Return the middle slice of one patch, for each channel of the batch, and of the network's output."""
        patch = self._on_device({name: tensor[len(tensor) // 2, None] for name, tensor in batch.items()})
        self.method.eval()
        patch["output"] = self.method.network(patch["input"])
        self.method.train()
        return {
            f"{name}/{index}": (channel[len(channel) // 2] if channel.dim() == 3 else channel).float().cpu().numpy()
            for name, tensor in patch.items()
            for index, channel in enumerate(tensor[0])
        }

    def weights(self) -> dict[str, Any]:
        """Return what an export needs: the weights, and the step that they are from."""
        return {"method": self.method.state_dict(), "position": asdict(self.position)}

    def state(self) -> dict[str, Any]:
        """Return a whole checkpoint: the weights and the optimisers' state."""
        return self.weights() | {"optimisers": [optimiser.state_dict() for optimiser in self._all]}

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from a checkpoint that `state` gave."""
        load_weights(self.method, state)
        gained = {weight for name, weight in self.method.named_parameters() if name not in state["method"]}
        for optimiser, saved in zip(self._all, state["optimisers"], strict=True):
            # torch pairs parameters and their saved state by position. A gained one takes a number that has no state.
            for group, saved_group in zip(optimiser.param_groups, saved["param_groups"], strict=True):
                for index, weight in enumerate(group["params"]):
                    if weight in gained:
                        saved_group["params"].insert(index, -1)
            optimiser.load_state_dict(saved)
        self.position = RunState(**state["position"])

    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimiser in self._all for group in optimiser.param_groups]

    def _on_device(self, batch: Batch) -> dict[str, Tensor]:
        return {name: self.processes.to_device(tensor) for name, tensor in batch.items()}
