"""Times mapping and pricing a large CUBA network against simulating it, on one thread.

In each round the network is simulated, mapped and priced, and priced again on that mapping. Each task keeps
its best CPU time. A round's mapping starts from nothing but the network.

    python benchmarks/circuit_pricing.py [--rounds N]
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import neuro
from cuba_twins import Cuba
from neuro.engine import cpu
from timing import misses

NEURONS, STEPS = 200_000, 2000
CHIPS = "loihi2", "transformorphic"
MOST_WITH_MAPPING, MOST_WITHOUT = 2, 1  # as multiples of the time of simulating


def seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds, missed = parser.parse_args().rounds, 0
    simulate = partial(neuro.simulate, Cuba(NEURONS).ours(), steps=STEPS, threads=1)
    run = simulate()
    print(f"CPU: {cpu.target()}\n{NEURONS:,} neurons, {STEPS:,} ticks, {run.activity.spikes:,} spikes")
    for chip in CHIPS:
        cores, times = neuro.estimate(run, chip).cores, []  # this compiles
        for _ in range(rounds):
            unmapped = replace(run, network=replace(run.network))
            price = partial(neuro.estimate, unmapped, chip, threads=1)
            times.append([seconds(simulate), seconds(price), seconds(price)])
        simulating, with_mapping, without = map(min, zip(*times, strict=True))
        print(
            f"{chip}, {cores:,} cores: simulating {simulating:.3f} s, "
            f"mapping and pricing {with_mapping:.3f} s, pricing {without:.3f} s"
        )
        missed += misses(
            ("  Mapping and pricing, over simulating", with_mapping / simulating, MOST_WITH_MAPPING),
            ("  Pricing, over simulating", without / simulating, MOST_WITHOUT),
        )
    return int(missed > 0)


if __name__ == "__main__":
    raise SystemExit(main())
