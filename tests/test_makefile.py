"""What each target asks pip for, on machines that are made of small scripts."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
INDEX = "--index-url https://download.pytorch.org/whl/cpu"


@pytest.fixture
def make(tmp_path):
    """Runs make, and returns its exit status, its output and each call of pip, which installs nothing."""
    programs, home, log = tmp_path / "programs", tmp_path / "environment", tmp_path / "log"

    def script(path, body):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)

    def run(*words, system="Linux", has_gpu=False, fails_on="nothing", listed=""):
        script(programs / "uname", f"echo {system}")
        script(programs / "nvidia-smi", f"exit {int(not has_gpu)}")
        script(home / "bin/neuro-sim", "")
        script(home / "bin/python", "")
        installing = f'echo "$*" >> {log}; ! echo "$*" | grep -q -e "{fails_on}"'
        script(home / "bin/pip", f'if [ "$1" = list ]; then echo "{listed}"; else {installing}; fi')
        log.write_text("")
        environment = {"PATH": f"{programs}:{os.environ['PATH']}"}
        command = ["make", "--silent", "PYTHON=true", f"VENV={home}", *words]
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr, log.read_text().splitlines()

    return run


def test_the_demo_installs_the_cpu_build_and_the_package_alone_and_only_once(make):
    status, _, (torch, package) = make("demo")
    assert (status, torch.endswith("+cpu"), INDEX in torch) == (0, True, False)
    assert package.endswith("--constraint constraints.txt --editable .")
    assert make("demo")[2] == []


def test_the_cpu_build_comes_from_pytorchs_index_where_pip_has_none(make):
    status, said, (_, torch, _) = make("demo", fails_on="--no-deps torch")
    assert (status, said, INDEX in torch) == (0, "", True)


def test_without_any_cpu_build_the_install_goes_on_and_says_so(make):
    status, said, calls = make("demo", fails_on="+cpu")
    assert (status, "several GB larger" in said, calls[-1].endswith("--editable .")) == (0, True, True)


@pytest.mark.parametrize(
    ("words", "machine"), [((), {"system": "Darwin"}), ((), {"has_gpu": True}), (("TORCH=pypi",), {})]
)
def test_a_mac_or_a_gpu_gets_pypis_build(make, words, machine):
    (package,) = make("demo", *words, **machine)[2]
    assert package.endswith("--editable .")


def test_a_cuda_build_of_the_pinned_version_is_kept(make):
    pin = next(line for line in (ROOT / "constraints.txt").read_text().split() if line.startswith("torch=="))
    (package,) = make("demo", listed=pin.replace("==", "   "))[2]
    assert package.endswith("--editable .")


def test_an_unknown_build_is_refused(make):
    status, said, calls = make("demo", "TORCH=cuda")
    assert (status, "TORCH must be cpu or pypi" in said, calls) == (2, True, [])


def test_only_the_benchmarks_install_their_peers(make):
    for_development = " ".join(make("install")[2])
    assert ("[dev]" in for_development, "[benchmark]" in for_development) == (True, False)
    assert make("demo")[2] == []
    (peers,) = make("benchmark")[2]
    assert peers.endswith(".[benchmark]")


def test_the_gpu_target_installs_cuda_only_where_there_is_a_gpu(make):
    status, said, calls = make("gpu")
    assert (status, "finds no NVIDIA GPU" in said, calls) == (2, True, [])
    status, _, (package,) = make("gpu", has_gpu=True)
    assert (status, package.endswith(".[gpu,xla-cuda]")) == (0, True)


def test_the_gpu_target_replaces_a_cpu_build(make):
    assert "uninstall --yes torch" in make("gpu", has_gpu=True, listed="torch 2.13.0+cpu")[2]
