"""The one training loop."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from neuro.errors import InputError
from neuro.network import storage
from neuro.training import pruning
from neuro.training.checkpoint import Checkpoint, as_arrays, as_tensors
from neuro.training.learner import Learner
from neuro.training.losses import UNLABELLED, Example, Objective, logits

_WARM_UP = 0.05
_TOKENS_FOR_PRUNING = 8192
_POINTS, _VALIDATIONS = 50, 8


@dataclass
class Trainer:
    """AdamW, with a learning rate that warms up and then falls in a line.

    Attributes:
        history: The `loss` and `s` of every step, and at times the held-out `accuracy` or `held-out loss`.
    """

    learner: Learner
    objective: Objective
    examples: Sequence[Example]
    held_out: Sequence[Example]
    seed: int
    done: int = 0
    seconds: float = 0.0
    masks: dict[str, Tensor] = field(default_factory=dict)
    history: dict[str, list[tuple[int, float]]] = field(default_factory=lambda: defaultdict(list))

    def __post_init__(self) -> None:
        self.recipe = recipe = self.objective.recipe
        self.steps = recipe.total_steps(len(self.examples))
        pruning.require_prunable(self.learner, recipe.prune)
        rate = recipe.learning_rate or self.learner.USUAL_LEARNING_RATE
        groups = [group for group in self.learner.parameter_groups(rate) if group["params"]]
        if not groups:
            raise InputError("The model has no parameter that can learn.")
        self._optimiser = torch.optim.AdamW(groups, weight_decay=recipe.weight_decay, fused=True)
        self._stages = recipe.prune.plan(self.steps)

    def resume(self, path: Path, fingerprint: str) -> bool:
        """Take up the checkpoint at `path`, if there is one."""
        if saved := Checkpoint.find(path, fingerprint):
            self._restore(saved)
        return saved is not None

    def run(self, path: Path, fingerprint: str, advance: Callable[[int], None] = lambda _: None) -> None:
        """Train to the end, and keep a checkpoint at `path`."""
        saved_at = self.seconds
        with torch.random.fork_rng(devices=[]):
            while self.done < self.steps:
                start = time.perf_counter()
                self._step()
                self.seconds += time.perf_counter() - start
                advance(1)
                if self.done == self.steps or self.seconds - saved_at >= self.recipe.checkpoint_every_s:
                    storage.write(path, self._checkpoint(fingerprint))
                    saved_at = self.seconds
        self.learner.eval()

    def curves(self) -> dict[str, tuple[list[float], list[float]]]:
        """Steps and values, with neighbouring steps averaged."""
        found = {}
        for name, points in self.history.items():
            means = [
                part.mean(axis=0) for part in np.array_split(np.array(points), min(_POINTS, len(points)))
            ]
            found[name] = [float(step) for step, _ in means], [float(value) for _, value in means]
        return found

    def _step(self) -> None:
        torch.manual_seed(self.seed << 32 | self.done)
        if shares := self._stages.get(self.done):
            count = max(_TOKENS_FOR_PRUNING // self.recipe.batch_tokens, 1)
            some = [self.examples[index].inputs for index in torch.randperm(len(self.examples))[:count]]
            self.masks = pruning.prune(self.learner, shares, some)
        progress = self.done / self.steps
        for group in self._optimiser.param_groups:
            group["lr"] = group["peak"] * min((progress + 1 / self.steps) / _WARM_UP, 1 - progress)

        epoch, place = divmod(self.done, len(self.examples))
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self.examples))
        self.learner.enter(progress)
        loss, s = self.objective.backward(self.learner, self.examples[order[place]])
        if not math.isfinite(loss + float(torch.nn.utils.clip_grad_norm_(self.learner.parameters(), 1.0))):
            raise InputError(f"Training diverged in step {self.done + 1}. Lower train.learning_rate.")
        self._optimiser.step()
        self._optimiser.zero_grad()
        layers = self.learner.prunable()
        for name, mask in self.masks.items():
            layers[name].weight.detach().mul_(mask)

        self.done += 1
        self.history["loss"].append((self.done, loss))
        self.history["s"].append((self.done, s))
        if self.held_out and (self.done == self.steps or not self.done % -(-self.steps // _VALIDATIONS)):
            self._validate()

    @torch.no_grad()
    def _validate(self) -> None:
        right, scored, losses = 0, 0, []
        for example in self.held_out:
            outcome = self.learner.eval().outcome(example.inputs)
            if example.labels is None:
                losses.append(float(self.objective.error(outcome, example)))
            else:
                right += int((logits(outcome.output).argmax(dim=1) == example.labels).sum())
                scored += int((example.labels != UNLABELLED).sum())
        name, value = ("accuracy", right / scored) if scored else ("held-out loss", float(np.mean(losses)))
        self.history[name].append((self.done, value))

    def _checkpoint(self, fingerprint: str) -> Checkpoint:
        moments = self._optimiser.state_dict()["state"] if self.done < self.steps else {}
        return Checkpoint(
            fingerprint,
            self.done,
            self.seconds,
            dict(self.history),
            as_arrays(self.learner.state_dict()),
            as_arrays(self.masks),
            {index: as_arrays(own) for index, own in moments.items()},
        )

    def _restore(self, saved: Checkpoint) -> None:
        self.done, self.seconds = saved.steps, saved.seconds
        self.history.update(saved.history)
        self.learner.load_state_dict(as_tensors(saved.learner, self.learner.state_dict()))
        self.masks = as_tensors(saved.masks, {n: p.weight for n, p in self.learner.prunable().items()})
        parameters = [p for group in self._optimiser.param_groups for p in group["params"]]
        for index, own in saved.optimiser.items():
            like = dict.fromkeys(own, parameters[index]) | {"step": torch.zeros(())}
            self._optimiser.state[parameters[index]] = as_tensors(own, like)
