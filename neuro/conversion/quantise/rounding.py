"""Rounds and prunes weights one input at a time, and lets the later inputs make up for each error.

The method is that of GPTQ (Frantar and others, arXiv 2210.17323) and SparseGPT (arXiv 2301.00774).
With H = XᵀX over the calibration inputs, and H⁻¹ = UᵀU for an upper triangular U, an error e in
weight j is best offset by taking e U[j, k] / U[j, j] from each later weight k.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import linalg
from torch import Tensor

from neuro.engine.emitter import ArrayRef, Register, Writer, emitted
from neuro.engine.vector import kernel
from neuro.layers.linear import levels_of
from neuro.network.arrays import Array

MAX_COMPENSATED_INPUTS = 8192  # the method holds their square in memory

_BLOCK = 128
_NEURONS_AT_ONCE = 8192
_NEURONS_IN_TURN = 16
_DAMPING = 0.01
_POLISHES = 3
_BALANCE_PER_BIT, _MAX_BALANCE = 0.1, 0.4  # as a power
_CLIPS = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4)


def nearest(weight: Tensor, bits: int) -> tuple[Array, Array]:
    """The nearest levels of this many bits, with a scale for each neuron. No error is made up for."""
    levels, scale = levels_of(weight.double(), bits)
    return levels.numpy().astype(np.int8 if bits <= 8 else np.int32), scale.squeeze(1).numpy()


def with_mean_apart(rows: Tensor) -> Tensor:
    """Give the mean of a vocabulary's weights a neuron of its own, since it would waste their bits."""
    mean = rows.mean(dim=0, keepdim=True)
    joined = torch.cat([rows, mean])
    joined[:-1] -= mean
    return joined


def balance(x: Tensor, weights: Sequence[Tensor], bits: int) -> Tensor:
    """A factor for each input's weights, to be undone by its step.

    A neuron's weights share one scale. So those of an input that matters more, or that are smaller,
    are made larger, at the price of a less even step. The fewer the bits, the more that pays.
    """
    sizes = sum((w.square() / w.square().mean(dim=1, keepdim=True)).nan_to_num().sum(dim=0) for w in weights)
    sizes = torch.as_tensor(sizes)
    if not sizes.any():
        return torch.ones_like(sizes)
    logarithms = (InputStats(x, by_importance=True).costs() / sizes.clamp(min=sizes.mean() / 100)).log() / 2
    return (min(_BALANCE_PER_BIT * (8 - bits), _MAX_BALANCE) * (logarithms - logarithms.mean())).exp()


class InputStats:
    """What the calibration tokens say about the inputs of the layers that read one site.

    `lost` is what earlier layers' errors have taken from `x`. Weights recover what `x` predicts of it.
    """

    def __init__(self, x: Tensor, by_importance: bool, lost: Tensor | None = None) -> None:
        hessian = (x.T @ x).double().div_(len(x))
        power = hessian.diagonal().clone()
        self._order = power.argsort(descending=True) if by_importance else torch.arange(len(power))
        # Few tokens for many inputs show correlations that are only chance, so they are trusted less.
        median, scarcity = power.median() if power.median() > 0 else 1, len(power) / len(x)
        hessian.diagonal().add_(median * (_DAMPING + scarcity / 2) + 1e-4 * power)
        self._recovery = None
        if lost is not None:
            wary = hessian + 1.5 * median * scarcity * torch.eye(len(power))
            self._recovery = torch.linalg.solve(wary, (x.T @ lost).double() / len(x)).T.float()
        backwards = self._order.flip(0)
        hessian = hessian[backwards.unsqueeze(1), backwards]
        self._hessian = hessian.float().flip(0, 1)
        # These matrices are the peak of a conversion's memory, so LAPACK works in place.
        lower = linalg.cholesky(hessian.numpy().T, lower=True, overwrite_a=True, check_finite=False)
        inverse, _ = linalg.lapack.dtrtri(lower, lower=True, overwrite_c=True)
        self._upper = torch.from_numpy(inverse[::-1, ::-1].astype(np.float32, order="C"))

    def costs(self) -> Tensor:
        """The cost of a squared error in each input's weight, after the later ones have made up for it."""
        return torch.pow(self._upper.diagonal()[self._order.argsort()], -2)

    def compact(
        self, weight: Tensor, bits: int, prune: float, keeps_zeros: bool = False
    ) -> tuple[Array, Array]:
        """Levels of this many bits, with the share `prune` of each neuron's at zero, and their scales."""
        if self._recovery is not None:
            weight = torch.addmm(weight, weight, self._recovery)
        done = [
            self._compact(rows[:, self._order], bits, prune, keeps_zeros)
            for rows in weight.split(_NEURONS_AT_ONCE)
        ]
        levels, scale = map(torch.cat, zip(*done, strict=True))
        return levels[:, self._order.argsort()].contiguous().numpy(), scale.double().numpy()

    def _compact(self, weight: Tensor, bits: int, prune: float, keeps_zeros: bool) -> tuple[Tensor, Tensor]:
        most, upper = 2 ** (bits - 1) - 1, self._upper
        least = -most if bits == 8 else -most - 1
        scale = self._scale(weight, least, most)
        exact, weight = weight, weight / scale.unsqueeze(1)
        for start in range(0, len(upper), _BLOCK):
            stop = min(start + _BLOCK, len(upper))
            block, corner = weight[:, start:stop].contiguous(), upper[start:stop, start:stop].contiguous()
            kept, errors = (exact[:, start:stop] != 0) | (not keeps_zeros), torch.empty_like(block)
            if dropped := round(prune * stop) - round(prune * start):
                harm = (block / corner.diagonal()).abs()
                kept.scatter_(1, harm.topk(dropped, dim=1, largest=False, sorted=False).indices, False)
            _round_block(block.numpy(), corner.numpy(), kept.numpy(), least, most, errors.numpy())
            weight[:, start:stop] = block
            weight[:, stop:].addmm_(errors, upper[start:stop, stop:], alpha=-1)
        if bits < 8 or prune:
            scale = self._polish(exact, weight, scale, least, most, keeps_zeros or prune > 0)
        return weight.to(torch.int8), scale

    def _polish(
        self, exact: Tensor, levels: Tensor, scale: Tensor, least: int, most: int, keeps_zeros: bool
    ) -> Tensor:
        """Revisit the levels and return a better scale. Early weights were rounded before later errors."""
        wanted = exact @ self._hessian
        for _ in range(_POLISHES):
            pulled = levels @ self._hessian
            fitted = (levels * wanted).sum(dim=1) / (levels * pulled).sum(dim=1)
            scale = torch.where(fitted > 0, fitted, scale)
            slopes = pulled - wanted / scale.unsqueeze(1)
            _descend(levels.numpy(), slopes.numpy(), self._hessian.numpy(), least, most, keeps_zeros)
        return scale

    def _scale(self, weight: Tensor, least: int, most: int) -> Tensor:
        """Choose each neuron's scale. With few bits it pays to clip its largest weights."""
        largest = weight.abs().amax(dim=1)
        full = torch.where(largest > 0, largest, largest.max().clamp(min=1e-30)) / most
        if most > 63:
            return full
        cost, scales = self._upper.diagonal() ** -2, torch.outer(torch.tensor(_CLIPS), full).unsqueeze(2)
        errors = [
            ((weight / s).round_().clamp_(least, most).mul_(s).sub_(weight).square_()) @ cost for s in scales
        ]
        return scales[torch.stack(errors).argmin(dim=0), torch.arange(len(weight)), 0]


@emitted
def _round_block(
    code: Writer,
    block: ArrayRef,
    upper: ArrayRef,
    kept: ArrayRef,
    least: Register,
    most: Register,
    errors: ArrayRef,
) -> None:
    """Round a block in place. Several neurons take turns, since each one's next weight waits for its last."""
    neurons, inputs = block.shape
    for first in code.range(0, neurons, _NEURONS_IN_TURN):
        for axon in code.range(0, inputs):
            for neuron in code.range(first, neurons.at_most(first + _NEURONS_IN_TURN)):
                weights, shares = block.at(neuron), upper.at(axon)
                rounded = weights[axon].intrinsic("rint").at_least(least).at_most(most)
                level = kept.at(neuron)[axon].differs(0).choose(rounded, 0)
                errors.at(neuron)[axon] = error = ((weights[axon].real(64) - level) / shares[axon]).real(32)
                weights[axon] = level
                for later in code.spans(axon + 1, inputs, code.cpu.vector_bytes // 4):
                    weights[later] -= error * shares[later]


@kernel
def _descend(levels: Array, slopes: Array, hessian: Array, least: int, most: int, keeps_zeros: bool) -> None:
    """Move each level in turn to its best whole number. Few move, and only those cost a row of H."""
    for neuron in range(len(levels)):
        row, slope = levels[neuron], slopes[neuron]
        for axon in range(len(row)):
            best = min(max(np.rint(row[axon] - slope[axon] / hessian[axon, axon]), least), most)
            if best != row[axon] and (row[axon] or not keeps_zeros):
                change, row[axon] = np.float32(best - row[axon]), best
                for index in range(len(row)):
                    slope[index] += change * hessian[axon, index]
