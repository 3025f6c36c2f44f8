"""The 768-3072-768 spiking block at T = 8 on 128 tokens, beside SpikingJelly's, on equal threads.

Inference runs the same whole-number weights on both sides, and the spikes are compared first. A training
step is a forward pass, a backward pass and an SGD update. Its memory is the most that torch holds at once.
"""

from functools import partial
from itertools import pairwise

import numpy as np
import torch
from spikingjelly.activation_based import functional, layer, neuron
from torch import nn
from torch.profiler import ProfilerActivity, profile

import neuro
from neuro.layers import IF, SpikingMLP
from timing import best_times, misses

STEPS, TOKENS, WIDTHS, DENSITY = 8, 128, (768, 3072, 768), 0.05


def peer() -> nn.Sequential:
    parts = []
    for inputs, outputs in pairwise(WIDTHS):
        parts += [layer.Linear(inputs, outputs, bias=False), neuron.IFNode(detach_reset=True)]
    functional.set_step_mode(block := nn.Sequential(*parts), "m")
    return block


def from_rest(block: nn.Module, x: torch.Tensor) -> torch.Tensor:
    functional.reset_net(block)
    return block(x)


@torch.no_grad()
def at_density(block: nn.Sequential, x: torch.Tensor) -> nn.Sequential:
    """With int8 weights, and thresholds at which each layer fires as often as the input."""
    for linear, cell in zip(block[::2], block[1::2], strict=True):
        linear.weight.copy_((40 * torch.randn_like(linear.weight)).round().clamp(-127, 127))
        linear.weight[:, 0] = 127  # so that each neuron's scale is 1
        currents, low, high = linear(x), 0.0, 1e4
        for _ in range(14):
            cell.v_threshold = round((low + high) / 2) + 0.5
            x = from_rest(cell, currents)
            low, high = (cell.v_threshold, high) if x.mean() > DENSITY else (low, cell.v_threshold)
    return block.eval()


def training_step(block: nn.Module, x: torch.Tensor, is_peer: bool):
    optimiser = torch.optim.SGD(block.train().parameters(), lr=1e-6)

    def step() -> None:
        (from_rest(block, x) if is_peer else block(x)).mean().backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def peak_bytes(step) -> int:
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        step()
    events = (e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]")
    return int(np.cumsum([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]).max())


def main() -> int:
    torch.manual_seed(0)
    x = (torch.rand(STEPS, 1, TOKENS, WIDTHS[0]) < DENSITY).float()
    theirs = at_density(peer(), x)
    network = neuro.convert(theirs, [x])
    infer = torch.no_grad()(lambda: from_rest(theirs, x))
    run = neuro.simulate(network, x)
    np.testing.assert_array_equal(run.output, infer())
    print("Densities:", *(f"{train.mean():.3f}" for train in run.trains.values()))

    steps = {
        "our step": training_step(SpikingMLP(*WIDTHS[:2], neuron=IF(), norm=False), x, is_peer=False),
        "their step": training_step(peer(), x, is_peer=True),
    }
    ratios = []
    for threads in dict.fromkeys((1, torch.get_num_threads())):
        torch.set_num_threads(threads)
        engine = partial(neuro.simulate, network, x, threads=threads)
        # Torch's threads spin for a while after its work, and would hold a core. So the engine has two turns.
        seconds = best_times({"first turn": engine, "engine": engine, "SpikingJelly": infer}, 25)
        seconds |= best_times(steps, 10)
        print(f"Threads {threads}:", ", ".join(f"{name} {1e3 * own:.1f} ms" for name, own in seconds.items()))
        ratios += [
            (
                f"Threads {threads}, inference, ours over theirs",
                seconds["engine"] / seconds["SpikingJelly"],
                1 / 8,
            ),
            (f"Threads {threads}, a training step", seconds["our step"] / seconds["their step"], 1),
        ]
    ours, theirs_held = (peak_bytes(step) for step in steps.values())
    print(f"A step holds {ours / 2**20:.0f} MiB, against {theirs_held / 2**20:.0f}")
    return misses(*ratios, ("Its memory", ours / theirs_held, 1))


if __name__ == "__main__":
    raise SystemExit(main())
