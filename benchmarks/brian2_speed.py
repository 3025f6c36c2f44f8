"""Times one second of the CUBA network against Brian2's C++ standalone mode, on one thread.

Both record every spike, in float64, and take turns; each keeps its best time. Ours is the whole call
of `simulate`, and Brian2's only its own timing of its loop. Compilation is shown apart: ours is that
of a new installation, and later processes load it from disk.

    python benchmarks/brian2_speed.py [--rounds N]
"""

import argparse
import os
import tempfile
import time

STEPS = 10_000
CASES = [  # neurons, STDP, longest delay in ticks, and the least ratio wanted
    (4_000, False, 0, 4),
    (40_000, False, 0, 4),
    (4_000, True, 0, 3),
    (40_000, True, 0, 3),
    (4_000, False, 50, None),
]


def compare(size: int, stdp: bool, longest_delay: int, rounds: int) -> dict[str, float]:
    import brian2 as b

    import neuro
    from cuba_twins import DT, Cuba

    cuba, times = Cuba(size, stdp, longest_delay), {"ours": [], "Brian2": []}
    network, began = cuba.ours(), time.perf_counter()
    neuro.simulate(network, steps=1, threads=1)
    our_compilation = time.perf_counter() - began

    with tempfile.TemporaryDirectory() as folder:
        b.set_device("cpp_standalone", build_on_run=False)
        objects, began = cuba.in_brian2(), time.perf_counter()
        b.Network(objects.values()).run(STEPS * DT * b.second, namespace={})
        b.device.build(folder, run=False, with_output=False)
        their_compilation = time.perf_counter() - began
        for _ in range(rounds):
            b.device.run(folder, with_output=False)
            times["Brian2"].append(b.device._last_run_time)
            began = time.perf_counter()
            run = neuro.simulate(network, steps=STEPS, record=["a"], threads=1)
            times["ours"].append(time.perf_counter() - began)
        if (theirs := objects["spikes"].num_spikes) != run.activity.spikes:
            raise SystemExit(f"Brian2 made {theirs} spikes, and we {run.activity.spikes}.")
        b.device.reinit()
    best = {name: min(own) for name, own in times.items()}
    return best | {"our compilation": our_compilation, "its compilation": their_compilation, "spikes": theirs}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds, missed = parser.parse_args().rounds, False
    print("neurons  STDP  delays   spikes    ours  Brian2  ratio  target   compiling: ours  Brian2")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NUMBA_CACHE_DIR"] = cache
        for size, stdp, longest_delay, target in CASES:
            found = compare(size, stdp, longest_delay, rounds)
            ratio = found["Brian2"] / found["ours"]
            missed |= ratio < (target or 0)
            print(
                f"{size:7,}  {'yes' if stdp else 'no':4}  {longest_delay:6}  {found['spikes']:7,}  "
                f"{found['ours']:6.3f}  {found['Brian2']:6.3f}  {ratio:5.1f}  {target or '':6}   "
                f"{found['our compilation']:15.1f}  {found['its compilation']:6.1f}",
                flush=True,
            )
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
