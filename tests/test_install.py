import json
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parent.parent
UV = sys.executable, "-m", "uv"


@pytest.fixture(autouse=True)
def no_checkout_on_the_path(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


def from_wheel(folder):
    subprocess.run(
        [sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True
    )  # by way of the sdist
    return next(folder.glob("*.whl"))


def from_git(_):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


def lending(home):
    """Make an environment that borrows the dependencies from this one, after its own packages."""
    venv.create(home)
    (next(home.glob("lib/*/site-packages")) / "lent.pth").write_text(sysconfig.get_path("purelib"))
    return home


def resolved(home, python, resolution):
    """Make an environment with the `highest` or the `lowest-direct` dependencies that the project allows."""
    subprocess.run(["make", f"PYTHON={python}", f"VENV={home}", home / ".torch"], cwd=ROOT, check=True)
    # As a wheel's dependencies they would not be direct, and uv would take their highest versions.
    wanted = "--resolution", resolution, "--requirements", ROOT / "pyproject.toml"
    subprocess.run([*UV, "pip", "install", "--quiet", "--python", home, *wanted], check=True)
    return home


def install(package, home):
    pip = [sys.executable, "-m", "pip", "--python", home / "bin/python"]
    subprocess.run([*pip, "install", "--no-deps", package(home.parent / "dist")], check=True)
    return home


def result_of(home, experiment, *options):
    """From the install in `home`, in a folder that has the user's own models and hardware."""
    work = home.parent / "work"
    for name in ("models/mine.py", "models/distilbert-sst2.yaml", "hardware/loihi2.yaml"):
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text("VALUE = 1")
    subprocess.run([home / "bin/neuro-sim", "run", experiment, *options], cwd=work, check=True)
    script = "import neuro, models.mine; print(neuro.__file__)"
    assert str(home) in subprocess.check_output([home / "bin/python", "-c", script], cwd=work, text=True)
    return json.loads((work / "results" / experiment / "result.json").read_text())


def assert_a_wheel_runs(home):
    """On a circuit, and on a transformer that is bundled and one that is downloaded."""
    install(from_wheel, home)
    assert result_of(home, "pagerank")["activity"]["synops"] > 0
    assert result_of(home, "offline")["quality"]["agreement"] >= 0.97
    briefly = "--set", "convert.sparsify=false", "--set", "data.limit=32"
    assert result_of(home, "attn", *briefly)["quality"]["agreement"] > 0.9
    subprocess.run([home / "bin/python", "-c", "import brian2, loky, nir, openpyxl, soundfile"], check=True)


@pytest.mark.long
def test_attn_runs_from_git(tmp_path):
    result = result_of(install(from_git, lending(tmp_path / "environment")), "attn")
    plain = result["sparsification"]["waypoints"][0]
    assert (plain["hardware"]["loihi2"]["chips"], result["activity"]["tokens"]) == (4, 1954)
    assert result["activity"]["s"] < plain["s"] / 2
    assert result["quality"]["agreement"] > 0.93


def test_a_bundled_circuit_runs_from_a_wheel(tmp_path):
    home = install(from_wheel, lending(tmp_path / "environment"))
    assert result_of(home, "pagerank")["activity"]["synops"] > 0


@pytest.mark.long
def test_a_wheel_runs_on_python_3_13_with_the_highest_versions(tmp_path):
    found = subprocess.run([*UV, "python", "find", "--no-project", "3.13"], capture_output=True, text=True)
    if found.returncode:
        pytest.skip("Python 3.13 is not on the path")
    home = resolved(tmp_path / "environment", found.stdout.strip(), "highest")
    assert (home / "lib/python3.13").is_dir()
    assert_a_wheel_runs(home)


@pytest.mark.long
def test_a_wheel_runs_with_the_lowest_versions(tmp_path):
    if sys.version_info[:2] != (3, 11):
        pytest.skip("the lowest versions are built for the lowest Python, 3.11")
    home = resolved(tmp_path / "environment", sys.executable, "lowest-direct")
    listed = json.loads(subprocess.check_output([*UV, "pip", "list", "--python", home, "--format", "json"]))
    installed = {package["name"]: package["version"] for package in listed}
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    for name in ("h5py", "numba", "numpy", "pydantic", "transformers"):  # which no other package holds up
        assert any(
            line.startswith(f"{name}>={'.'.join(installed[name].split('.')[:2])}") for line in required
        )
    assert_a_wheel_runs(home)
