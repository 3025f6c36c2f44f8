"""Times circuits against Brian2's C++ standalone mode and against SuperNeuroMAT, on one thread.

Brian2 runs one second of the CUBA network. SuperNeuroMAT cannot express that, so it runs its own neurons on
the same edges, on the faster of its sparse and its compiled dense back ends.

All record every spike, in float64, and take turns; each keeps its best time. Ours is the whole call of
`simulate`, and a peer's only its loop. Compilation is shown apart: ours is that of a new installation, and
later processes load it from disk. `--avx2` holds us and Brian2 to Haswell's instructions.

    python benchmarks/brian2_speed.py [--rounds N] [--avx2]
"""

import argparse
import os
import tempfile
import time

STEPS = 10_000
CASES = [  # neurons, STDP, longest delay in ticks, and the least ratio wanted
    (size, *case) for case in ((False, 0, 7), (True, 0, 5), (False, 50, 4)) for size in (4_000, 40_000)
]
KICKED_CASES = (100, 10), (100, 1000), (4_000, 1000), (40_000, 1000)  # neurons and ticks
MOST_DENSE_NEURONS = 1000  # beyond which SuperNeuroMAT's dense back end is far behind its sparse one
HASWELL = "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+popcnt,+sse4.2"


def against_brian2(size: int, stdp: bool, longest_delay: int, rounds: int) -> dict[str, float]:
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


def against_superneuromat(size: int, steps: int, rounds: int) -> dict[str, float]:
    import numpy as np

    import neuro
    from superneuromat_twins import KickedNetwork

    twins, times = KickedNetwork(size, steps), {"ours": [], "SuperNeuroMAT": []}
    network, theirs = twins.ours(), twins.theirs()
    for _ in range(rounds):
        began = time.perf_counter()
        run = neuro.simulate(network, twins.kicks, steps=steps, record=["a"], threads=1)
        times["ours"].append(time.perf_counter() - began)
        for backend in ("cpu", "jit") if size <= MOST_DENSE_NEURONS else ("cpu",):
            theirs.clear_spike_train()
            theirs.setup(sparse=backend == "cpu")
            theirs.setup_input_spikes(steps)
            began = time.perf_counter()
            theirs.simulate(steps, use=backend)
            times["SuperNeuroMAT"].append(time.perf_counter() - began)
            if not np.array_equal(
                np.nonzero(theirs.ispikes), (run.spikes["a"].ticks, run.spikes["a"].neurons)
            ):
                raise SystemExit(f"SuperNeuroMAT's spikes differ from ours on {size} neurons.")
    return {name: min(own) for name, own in times.items()} | {"spikes": len(run.spikes["a"].ticks)}


def use_only_avx2() -> None:
    """Compile both sides for Haswell. This must come before Numba is imported."""
    os.environ.update(NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES=HASWELL)
    from brian2 import prefs

    flags = prefs.codegen.cpp.extra_compile_args_gcc
    prefs.codegen.cpp.extra_compile_args_gcc = [flag.replace("=native", "=haswell") for flag in flags]


def report(rounds: int) -> bool:
    """Print both tables, and return whether a target was missed."""
    from brian2 import prefs

    from neuro.engine import cpu

    print(f"CPU: {cpu.target()}\nBrian2's flags: {' '.join(prefs.codegen.cpp.extra_compile_args_gcc)}")
    print("neurons  STDP  delays   spikes    ours  Brian2  ratio  target   compiling: ours  Brian2")
    missed = False
    for size, stdp, longest_delay, target in CASES:
        found = against_brian2(size, stdp, longest_delay, rounds)
        ratio = found["Brian2"] / found["ours"]
        missed |= ratio < target
        print(
            f"{size:7,}  {'yes' if stdp else 'no':4}  {longest_delay:6}  {found['spikes']:7,}  "
            f"{found['ours']:6.4f}  {found['Brian2']:6.3f}  {ratio:5.1f}  {target:6}   "
            f"{found['our compilation']:15.1f}  {found['its compilation']:6.1f}",
            flush=True,
        )
    print("\nneurons  ticks   spikes     ours  SuperNeuroMAT  ratio")
    for size, steps in KICKED_CASES:
        found = against_superneuromat(size, steps, rounds)
        ours, theirs = found["ours"], found["SuperNeuroMAT"]
        print(
            f"{size:7,}  {steps:5,}  {found['spikes']:7,}  {ours:7.5f}  {theirs:13.5f}  {theirs / ours:5.2f}",
            flush=True,
        )
    return missed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--avx2", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(NUMBA_CACHE_DIR=cache, OMP_NUM_THREADS="1")
        if arguments.avx2:
            use_only_avx2()
        return int(report(arguments.rounds))


if __name__ == "__main__":
    raise SystemExit(main())
