import json
import math
import re
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pynvml
import pytest
import torch
from transformers.pytorch_utils import Conv1D

import gpu_fit
from neuro import layers
from neuro.cost import devices, draws
from neuro.experiment.measuring import gpu_check, layer_checks, machine, standard_models
from neuro.experiment.measuring import training_checks as training
from neuro.experiment.measuring.checks import NotRunError
from neuro.experiment.measuring.gpu_worker import checks_of
from neuro.experiment.measuring.plan import TimingPlan
from neuro.layers import dynamics
from neuro.training.loop import Trainer
from support import small_standard_models as small
from support.commands import invoke, refused
from support.simulated_gpu import is_on_gpu, simulated_gpu

# Each part ends in its own way. `xla` hangs, with a process of its own that would outlive it.
UNRULY_WORKER = """
import os, subprocess, sys, time
from pathlib import Path
from neuro.experiment.measuring.checks import Check, NotRunError, run_checks

def lacking():
    raise NotRunError("no second GPU")

def hanging():
    Path("child").write_text(str(subprocess.Popen(["sleep", "60"]).pid))
    time.sleep(60)

ways = {"layers": lambda: 1 / 0, "training": lacking, "gpt2": lambda: os._exit(9), "xla": hanging}
if sys.argv[1] == "bert-base":
    sys.exit("no such module")
run_checks([Check("first", ways.get(sys.argv[1], str)), Check("second", lambda: "fine")], Path(sys.argv[4]))
"""


@pytest.fixture
def unruly(tmp_path, monkeypatch):
    (tmp_path / "unruly.py").write_text(UNRULY_WORKER)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(gpu_check, "_WORKER", "unruly")
    return tmp_path


def rehearse(out, *options):
    outcome = invoke("check-gpu", "--device", "cpu", "--out", out, *options)
    rows = json.loads((out / "checks.json").read_text())["checks"]
    return outcome, {(row["part"], row["check"]): f"{row['status']}: {row['detail']}" for row in rows}


def test_every_check_is_reported_whatever_became_of_the_others(unruly):
    outcome, checks = rehearse(unruly / "out", "--only", "layers,gpt2,bert-base,training")
    assert list(checks.values()) == [
        "failed: ZeroDivisionError: division by zero",
        "passed: fine",
        "failed: the process ended with the code 9",
        "not run: its part ended early: the process ended with the code 9",
        "failed: the process ended with the code 1",
        "not run: no second GPU",
        "passed: fine",
    ]
    assert (outcome.exit_code, "2 passed, 3 failed, 2 not run." in outcome.stdout) == (1, True)
    assert "no such module" in (unruly / "out/logs/bert-base.log").read_text()
    assert rehearse(unruly / "out", "--only", "training")[0].exit_code == 0


def test_a_part_that_hangs_is_killed_with_its_children_within_the_limit(unruly):
    start = time.monotonic()
    outcome, checks = rehearse(unruly / "out", "--only", "xla,distilbert", "--minutes", 0.07)
    assert time.monotonic() - start < 0.07 * 60
    assert (outcome.exit_code, checks["distilbert", "second"]) == (1, "passed: fine")
    assert re.match(r"failed: \d s were not enough", checks["xla", "first"])
    child = int((unruly / "child").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("used", [1.0, 0.3])
def test_the_parts_share_ten_minutes_and_optional_ones_never_fail_for_time(tmp_path, monkeypatch, used):
    now, limits = [0.0], {}

    def run_for(seconds, arguments, log):
        limits[arguments[0]] = seconds
        now[0] += seconds * (1 if "compiled" in arguments[0] else used)

    monkeypatch.setattr(gpu_check, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(gpu_check, "_run_for", run_for)
    statuses = [outcome.status for outcome in gpu_check.GpuCheck(tmp_path, "cpu", started=0).run()]
    assert statuses == ["failed"] * 6 + ["not run"] * 4
    assert now[0] == pytest.approx(588)
    assert limits["layers"] == pytest.approx(49)
    assert ("distilbert-compiled" in limits, limits["gpt2"] > 100) == (used < 1, used < 1)


@pytest.mark.parametrize(
    ("cuda", "options", "message"),
    [
        (None, [], "built without CUDA"),
        ("13.0", [], "finds no NVIDIA GPU that runs CUDA 13.0"),
        (None, ["--only", "gpt"], "Did you mean 'gpt2'"),
        (None, ["--minutes", "nan"], "--minutes must be above 0"),
        (None, ["--device", "tpu"], "--device: 'tpu' is unknown"),
    ],
)
def test_a_mistake_or_a_missing_gpu_is_named_and_nothing_is_written(
    tmp_path, monkeypatch, cuda, options, message
):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert message in refused("check-gpu", "--out", tmp_path / "out", *options)
    assert list(tmp_path.iterdir()) == []


def test_a_users_file_is_not_replaced(tmp_path):
    (tmp_path / "gpt2.yaml").write_text("mine")
    assert "would be lost" in refused("check-gpu", "--device", "cpu", "--out", tmp_path)


def test_a_deadline_leaves_out_larger_batches_but_never_the_first(monkeypatch):
    monkeypatch.setattr(machine.Machine, "_timing", lambda *given: {"batch": given[-2], "latency_s": 1.0})
    timer = machine.Machine(TimingPlan("cpu", batches=(8,)))
    for deadline, batches in ((math.inf, [1, 8]), (0, [1])):
        assert [row["batch"] for row in timer.timings(None, "prefill", None, [8], print, deadline)] == batches
    assert timer.endings == ["Time ran out before batch 8."]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(3),
        lambda x: torch.stack([x.sum(), torch.zeros(())]),
        lambda x: torch.ones(3)[x.long()],
        lambda x: x.long() @ x.long(),
        lambda x: (2 * x).numpy(),
    ],
)
def test_the_simulated_gpu_refuses_what_cuda_does(mistake):
    mistake(torch.ones(3))
    with simulated_gpu(), pytest.raises((RuntimeError, TypeError), match=r"same device|cuda"):
        mistake(torch.ones(3, device="cuda"))


@pytest.mark.parametrize("group", layer_checks.GROUPS)
def test_the_layers_make_no_tensor_on_the_wrong_device(tmp_path, group):
    with simulated_gpu() as gpu:
        (check,) = (check for check in checks_of("layers", "cuda", tmp_path, math.inf) if check.name == group)
        check.run()
    assert gpu.count > 100


def test_every_layer_is_checked():
    cases = (layer for group in layer_checks.GROUPS.values() for layer, _ in group())
    checked = {kind.__name__ for layer in cases for kind in type(layer).__mro__}
    assert set(layers.__all__) - checked == {"stream"}


def test_a_wrong_gradient_on_the_gpu_fails_its_check(tmp_path, monkeypatch):
    slope = dynamics.Conventions.slope
    monkeypatch.setattr(
        dynamics.Conventions, "slope", lambda rules, x: slope(rules, x) * (1 + 1e-4 * is_on_gpu(x))
    )
    with simulated_gpu(), pytest.raises(AssertionError, match="the gradients of LIF in train mode are off"):
        next(checks_of("layers", "cuda", tmp_path, math.inf)).run()


@pytest.mark.slow
@pytest.mark.long
def test_training_makes_no_tensor_on_the_wrong_device(tmp_path, monkeypatch):
    counts = []

    def run(*arguments, on_any_device=Trainer.run):  # only the loop leaves the CPU
        with simulated_gpu() as gpu:
            on_any_device(*arguments)
        counts.append(gpu.count)

    monkeypatch.setattr(Trainer, "run", run)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setitem(training._DEMANDING, "steps", 3)
    *_, in_two_processes = training.checks("cuda", tmp_path)
    assert len(training._losses(tmp_path / "demanding.yaml", tmp_path / "out", "cuda")) == 3
    assert counts[0] > 1000
    with pytest.raises(NotRunError, match="needs 2 GPUs"):
        in_two_processes.run()


@pytest.mark.parametrize(
    "on_gpu", [np.linspace(0.75, 0.1, 32), np.linspace(0.7, 0.5, 32), np.full(32, np.nan)]
)
def test_training_that_starts_elsewhere_or_learns_less_fails_its_check(tmp_path, monkeypatch, on_gpu):
    curves = {"cpu": np.linspace(0.7, 0.1, 32), "cuda": on_gpu}
    monkeypatch.setattr(training, "_losses", lambda file, out, device, workers=None: curves[device])
    assert "from 0.7000" in next(training.checks("cpu", tmp_path)).run()
    with pytest.raises(AssertionError, match=r"and on the CPU from 0\.7000"):
        next(training.checks("cuda", tmp_path)).run()


def test_xla_is_not_run_where_jax_sees_no_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    monkeypatch.setattr("jax.default_backend", lambda: "cpu")
    with pytest.raises(NotRunError, match="xla-cuda"):
        next(checks_of("xla", "cuda", tmp_path, math.inf)).run()


@pytest.fixture
def small_models(monkeypatch):
    small.shrink(monkeypatch.setattr)
    small.mock_nvml(monkeypatch.setattr)


@pytest.mark.slow
@pytest.mark.parametrize("model", standard_models.MODELS)
def test_a_model_is_captured_as_a_graph_and_metered_by_nvml(tmp_path, small_models, model):
    with simulated_gpu():
        timings, _ = (check.run() for check in checks_of(model, "cuda", tmp_path, math.inf))
    measured, shapes = devices.load(tmp_path / f"{model}.yaml"), 4 if "bert" in model else 8
    assert timings == f"{model}.yaml has {shapes} of {shapes} shapes"
    assert (measured.name, measured.precision, measured.model) == ("Simulated GPU", "fp16", model)
    assert measured.methods["fused"] == "PyTorch, without torch.compile, replayed as a CUDA graph"
    assert np.median([timing.power_w for timing in measured.timings]) == pytest.approx(small.BUSY_W, rel=0.3)


@pytest.mark.slow
def test_a_failed_capture_and_a_missing_energy_counter_are_reported(tmp_path, small_models, monkeypatch):
    def unsupported(_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    def waiting_for_the_gpu(build=standard_models.MODELS["distilbert"].build):
        model = build()
        model.classifier.register_forward_hook(lambda _, __, logits: logits + float(logits.sum()))
        return model

    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", unsupported)
    standard_models.MODELS["distilbert"] = standard_models.MODELS["distilbert"]._replace(
        build=waiting_for_the_gpu
    )
    timings, energy = checks_of("distilbert", "cuda", tmp_path, math.inf)
    with simulated_gpu(), pytest.raises(AssertionError, match=r"capture failed .* not permitted"):
        timings.run()
    with pytest.raises(NotRunError, match=r"^NVML has no energy counter for this GPU \(Not Supported\)$"):
        energy.run()


@pytest.mark.slow
@pytest.mark.parametrize("model", standard_models.MODELS)
def test_the_fit_takes_each_model_for_what_it_is(model):
    with torch.device("meta"):
        module = standard_models.MODELS[model].build()
    counted = sum(
        layer.weight.numel() for layer in module.modules() if isinstance(layer, torch.nn.Linear | Conv1D)
    )
    linear = (product for product in gpu_fit.MEASURED_MODELS[model] if product.kind == "linear")
    assert sum(product.inputs * product.outputs for product in linear) == pytest.approx(counted, rel=0.015)


@pytest.mark.slow
def test_a_refit_finds_the_constants_that_made_the_timings():
    h100 = devices.load("h100")
    true = {"fp16.fused.floor_per_product_us": 9, "fp16.fused.efficiency": 0.55, "bandwidth_efficiency": 0.6}
    true |= {"fp16.fused.attention_share": 0.3, "idle_w": 90, "busy_w": 520, "memory_w": 330}
    cases = draws.nominal(h100) | {key: np.array([value]) for key, value in true.items()}

    def measurement(model, phase, slower=1):
        timings = [
            SimpleNamespace(phase=phase, runtime="fused", length=length, batch=batch, latency_s=1, power_w=1)
            for length, batch in ((32, 1), (32, 64), (512, 64))
        ]
        made = SimpleNamespace(model=model, name="", timings=timings, idle_w=SimpleNamespace(value=90))
        for timing, observed in zip(timings, gpu_fit.fastest_timings("h100", [made]), strict=True):
            predicted = observed.predicted(h100, cases)
            timing.latency_s, timing.power_w = slower * predicted["latency_s"][0], predicted["power_w"][0]
        return made

    made = [measurement("bert-base", "prefill", slower) for slower in (2, 1)]
    made.append(measurement("wide-decoder", "decode"))
    found = gpu_fit.refit(h100, made, gpu_fit.fastest_timings("h100", made))
    assert {key: value for key, (value, _) in found.items()} == pytest.approx(true, rel=0.02)


@pytest.mark.slow
@pytest.mark.long
def test_every_part_passes_in_a_rehearsal_on_the_cpu(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_check, "_WORKER", "support.small_standard_models")
    outcome, checks = rehearse(tmp_path, "--minutes", 30)
    assert [said for said in checks.values() if not said.startswith("passed")] == []
    assert (outcome.exit_code, len(checks)) == (0, 26)
    assert len([devices.load(file) for file in tmp_path.glob("*.yaml")]) == 7
