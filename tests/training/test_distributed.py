"""Real processes on loopback: they follow one process, and survive the loss of one by starting again."""

import json
import os
import pickle
import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest

import neuro
from neuro.experiment.load import load
from neuro.experiment.schema import Experiment
from neuro.experiment.training import launch
from neuro.files import bundled
from neuro.network.formats import storage
from neuro.progress import Progress
from neuro.training.checkpoint import TrainingCheckpoint
from neuro.training.distributed.job import Worker
from neuro.training.distributed.process_group import ProcessGroup
from neuro.training.distributed.ranks import Ranks, run_locally
from support.student import EXPERIMENT, STUDENT

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("one_thread")]

# torchrun's store would listen on every interface.
TORCHRUN = """
import functools, socket, sys
from torch.distributed import run
from torch.distributed.elastic.rendezvous import static_tcp_rendezvous as static

listener = socket.create_server(("127.0.0.1", 0))
port = str(listener.getsockname()[1])
static.TCPStore = functools.partial(static.TCPStore, master_listen_fd=listener.detach())
run.main(["--master-addr", "127.0.0.1", "--local-addr", "127.0.0.1", "--master-port", port, *sys.argv[1:]])
"""
SMALL = {"train.batch_tokens": 200, "data.limit": 600, "hardware": "transformorphic", "baselines": "h100"}


def saved(folder):
    return storage.read(folder / "checkpoint.safetensors", TrainingCheckpoint)


def losses(folder):
    return np.array(saved(folder).history["loss"])[:, 1]


def alone(experiment, out):
    launch.train(
        load(experiment, quiet := Progress(False)), out, quiet, Worker(Ranks(1, 0), 0, ProcessGroup())
    )
    return out


def assert_follows(found, expected):
    """Rounding may flip a spike, and runs then drift apart, as they do on another number of threads."""
    found, expected = losses(found), losses(expected)
    np.testing.assert_allclose(found[:4], expected[:4], rtol=1e-3)
    np.testing.assert_allclose(found, expected, rtol=0.05)


def options(settings):
    return [f"--set={key}={value}" for key, value in settings.items()]


@pytest.mark.parametrize(
    "chosen",
    [
        ("every option", "async"),
        pytest.param(("student", "one sample in a batch", "fine-tuning", "async"), marks=pytest.mark.long),
    ],
)
@pytest.mark.long
def test_two_workers_follow_one_process_in_every_recipe(project, chosen):
    (project / "student.py").write_text(STUDENT)
    (project / "language.py").write_text(
        STUDENT.replace("Classifier", "LanguageModel").replace("50, 3,", "10,")
    )
    (project / "t.yaml").write_text(EXPERIMENT)
    words = np.random.default_rng(0).choice(["good", "bad", "film", "very", "not"], (23, 6))
    lines = [f"{' '.join(own[: 1 + n % 6])}\t{n % 3}\n" for n, own in enumerate(words)]
    (project / "reviews.tsv").write_text("sentence\tlabel\n" + "".join(lines))
    text, lessons = {"path": "reviews.tsv", "length": 10}, str(bundled.ROOT / "experiments/data/majority.npz")
    extras = {
        "synops": 0.5,
        "target_s": 0.1,
        "adversarial": 0.1,
        "noise": "pcm-analog",
    }
    student = {"data": "reviews.tsv", "steps": 10, "batch_tokens": 30, "teacher": "model", "augment": 0.5}
    recipes = {
        "student": ("t.yaml", {"train": student | {"inherit_embeddings": True}}),
        "every option": ("t.yaml", {"train": student | extras | {"prune": {"weights": 0.3}}}),
        "one sample in a batch": (
            "t.yaml",
            {"model.source": "language.py:build", "model.task": "language", "data": text, "calibration": text}
            | {"train": {"data": text, "steps": 6, "batch_tokens": 10}},
        ),
        "fine-tuning": (
            "offline",
            {"train": {"data": lessons, "steps": 10, "batch_tokens": 120} | extras | {"adversarial": 0}},
        ),
        "async": ("t.yaml", {"train": student | {"steps": 60, "mode": "async", "checkpoint_every_s": 0.5}}),
    }
    experiments = {name: Experiment.read(*recipes[name]) for name in chosen}
    (project / "job").write_bytes(pickle.dumps((Ranks(2, 0), experiments)))
    run_locally(Ranks(2, 0), "support.team_member", project)

    for name in experiments.keys() - {"async"}:
        assert_follows(project / name, alone(experiments[name], project / "alone" / name))
    late = saved(project / "async")
    assert 1 <= late.staleness("dense")["most"] <= 2
    assert [step for step, _ in late.history["loss"]] == list(range(1, 61))
    assert losses(project / "async")[-10:].mean() < 0.7 * losses(project / "async")[:10].mean()


def test_a_worker_and_a_server_leave_the_checkpoint_of_one_process_which_this_one_takes_up(tmp_path):
    experiment = Experiment.read("recommender", SMALL | {"train.mode": "sync", "train.steps": 6})
    launch.train_in_processes(experiment, tmp_path, Progress(False), workers=1)
    seconds = saved(tmp_path).seconds
    assert saved(alone(experiment, tmp_path)).seconds == seconds
    np.testing.assert_array_equal(losses(tmp_path), losses(alone(experiment, tmp_path / "alone")))


@pytest.mark.long
def test_under_torchrun_two_workers_and_two_servers_follow_one_process(tmp_path):
    settings = SMALL | {"train.mode": "sync", "train.steps": 20, "train.servers": 2}
    command = [sys.executable, "-c", TORCHRUN, "--nproc-per-node", "4", "-m", "neuro", "train", "recommender"]
    printed = subprocess.check_output(
        [*command, "--out", tmp_path, *options(settings)],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        text=True,
    )
    result = json.loads((tmp_path / "result.json").read_text())
    assert printed.count(result["verdict"]) == 1
    training = result["training"]
    assert (training["workers"], len(training["tables"]["servers"])) == (2, 2)
    assert training["tables"]["staleness"] == training["staleness"] == {"mean": 0, "most": 0}
    assert_follows(tmp_path, alone(Experiment.read("recommender", settings), tmp_path / "alone"))


def ended_by_killing(rank, folder, settings, after_step):
    """The message of a job in which one process is killed once it has saved a later step."""
    command = [sys.executable, "-m", "neuro", "train", "recommender", "--workers", "1", "--out", folder]
    with subprocess.Popen([*command, *options(settings)], stderr=subprocess.PIPE, text=True) as job:
        while job.poll() is None:
            with suppress(neuro.NeuroError):
                if saved(folder).steps > after_step:
                    break
            time.sleep(0.1)
        members = psutil.Process(job.pid).children()
        next(own for own in members if own.environ()["RANK"] == str(rank)).send_signal(signal.SIGKILL)
        message = job.communicate(timeout=60)[1]
    assert (job.returncode, any(own.is_running() for own in members)) == (1, False)
    return message


@pytest.mark.long
def test_a_job_that_loses_a_process_ends_and_goes_on_with_other_servers(tmp_path):
    settings = SMALL | {"train.mode": "sync", "train.steps": 60, "train.checkpoint_every_s": 0}
    slowly = settings | {"train.added_latency_ms": 30}
    message = ended_by_killing(2, tmp_path, slowly | {"train.servers": 2}, after_step=2)
    assert message.startswith("Error: Server 1 was ended by SIGKILL")
    assert message.endswith("to go on from the last whole checkpoint.\n")
    message = ended_by_killing(0, tmp_path, slowly, after_step=saved(tmp_path).steps)
    assert message.startswith("Error: Worker 0 was ended by SIGKILL")
    assert saved(tmp_path).steps < 60

    neuro.train("recommender", tmp_path, overrides=settings)
    expected = losses(alone(Experiment.read("recommender", settings), tmp_path / "alone"))
    np.testing.assert_array_equal(losses(tmp_path), expected)
    assert sorted(path.name for path in tmp_path.glob("table-*")) == sorted(saved(tmp_path).tables.pieces)


SILENT = """
import os, signal, sys, pathlib, functools
from neuro.training.distributed import job, ranks

job.SILENCE_S, folder = 3, pathlib.Path(sys.argv[1])
report = functools.partial(ranks.leave_reason, folder)
with job.joined(ranks.Ranks(1, 1), "cpu", report, folder / "meeting") as member:
    if member.rank:
        os.kill(os.getpid(), signal.SIGSTOP)
"""


@pytest.mark.long
def test_a_process_that_hangs_with_its_connections_open_is_noticed(tmp_path, monkeypatch):
    (tmp_path / "silent.py").write_text(SILENT)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(neuro.NeuroError, match="Server 0 has not answered for 3 s"):
        run_locally(Ranks(1, 1), "silent", tmp_path)


@pytest.mark.long
def test_a_mistake_that_only_a_worker_finds_is_the_jobs_one_message(tmp_path, capfd):
    with pytest.raises(neuro.NeuroError, match="validation is 9999") as caught:
        neuro.train("recommender", tmp_path, overrides={"train.validation": 9999}, workers=1)
    assert (caught.value.EXIT_CODE, capfd.readouterr().err) == (2, "")
