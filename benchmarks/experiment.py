"""Times whole commands against those of an earlier commit, and measures their peak memory.

A first run starts with no conversion and no compiled kernel on disk, but with the model downloaded. The two
versions take turns, and each keeps its best time. It needs a clone of the repository, on Linux or macOS.

    python benchmarks/experiment.py [--against COMMIT]
"""

import argparse
import compileall
import io
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from timing import misses

ROOT = Path(__file__).parent.parent
ATTN = "run", "attn", "--set", "convert={code: binary}"
ROUNDS = 2


def measure(code: Path, folder: Path, *arguments: str) -> tuple[float, float]:
    """Seconds and peak gigabytes of a command of the package in `code`, with its caches in `folder`."""
    places = {"PYTHONPATH": code, "NEURO_SIM_CACHE": folder / "cache", "NUMBA_CACHE_DIR": folder / "kernels"}
    command, start = [sys.executable, "-m", "neuro", *arguments], time.perf_counter()
    process = subprocess.Popen(
        command, cwd=folder, env=os.environ | places, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"neuro-sim {' '.join(arguments)} failed in {code}")
    return time.perf_counter() - start, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default="22c42af")
    archive = subprocess.check_output(["git", "archive", parser.parse_args().against], cwd=ROOT)
    best: dict[tuple[str, Path], tuple[float, float]] = {}
    with tempfile.TemporaryDirectory() as name:
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(earlier := Path(name, "earlier"), filter="data")
        for code in (ROOT, earlier):
            compileall.compile_dir(code / "neuro", quiet=1)
        for code in (earlier, ROOT) * ROUNDS:
            for arguments in (("run", "offline"), ATTN):
                folder = Path(tempfile.mkdtemp(dir=name))
                for key in ((f"{arguments[1]}, {turn} run", code) for turn in ("first", "second")):
                    figures = measure(code, folder, *arguments)
                    best[key] = min(figures, best.get(key, figures))
        header, *rows = (ROOT / "experiments/data/reviews.tsv").read_text("utf-8").splitlines(keepends=True)
        (folder / "tenfold.tsv").write_text("".join([header, *rows * 10]), encoding="utf-8")
        tenfold = [measure(ROOT, folder, *ATTN, "--set", "data.path=tenfold.tsv") for _ in range(2)][-1]
        help_seconds = min(measure(ROOT, folder, "--help")[0] for _ in range(3))

    for (title, code), (seconds, gigabytes) in sorted(best.items()):
        print(f"{title}, {'now' if code == ROOT else 'earlier'}: {seconds:.1f} s, {gigabytes:.2f} GB")
    targets = {
        "attn, first run": 0.333,
        "attn, second run": 0.5,
        "offline, first run": 0.333,
    }
    return misses(
        *(
            (f"{title} over the earlier one", best[title, ROOT][0] / best[title, earlier][0], most)
            for title, most in targets.items()
        ),
        ("peak memory, GB", best["attn, first run", ROOT][1], 3),
        (
            "memory on ten times the data, over the second run's",
            tenfold[1] / best["attn, second run", ROOT][1],
            1.1,
        ),
        ("--help, s", help_seconds, 0.5),
    )


if __name__ == "__main__":
    raise SystemExit(main())
