import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parent.parent


def from_wheel(folder):
    subprocess.run(
        [sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True
    )  # by way of the sdist
    return next(folder.glob("*.whl"))


def from_git(_):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("package", [from_wheel, from_git])
def test_attn_runs_from_an_install_beside_a_users_own_folders(package, tmp_path):
    home = tmp_path / "environment"
    venv.create(home, with_pip=True)
    subprocess.run([home / "bin/pip", "install", "--no-deps", package(tmp_path / "dist")], check=True)
    # The dependencies are lent from this environment, after the new one's own packages.
    (next(home.glob("lib/*/site-packages")) / "lent.pth").write_text(sysconfig.get_path("purelib"))

    work = tmp_path / "work"
    for name in ("models/mine.py", "models/distilbert-sst2.yaml", "hardware/loihi2.yaml"):
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text("VALUE = 1")
    subprocess.run([home / "bin/neuro-sim", "run", "attn"], cwd=work, check=True)

    result = json.loads((work / "results/attn/result.json").read_text())
    assert (result["hardware"]["loihi2"]["chips"], result["activity"]["tokens"]) == (4, 1954)
    assert result["activity"]["synops"] == pytest.approx(70_853_164_761, rel=0.05)
    assert result["quality"]["agreement"] > 0.96
    script = "import neuro, models.mine; print(neuro.__file__)"
    assert str(home) in subprocess.check_output([home / "bin/python", "-c", script], cwd=work, text=True)
