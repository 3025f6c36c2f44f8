"""Stands in for the worker of `check-gpu`, with the standard models made small and with a mock of NVML."""

import runpy
import time
from functools import partial
from unittest import mock

import pynvml
import torch
import transformers as hf

from neuro.experiment.measuring import meters, standard_models
from neuro.experiment.measuring.standard_models import StandardModel
from support.simulated_gpu import UUID

IDLE_W, BUSY_W = 50, 300
_SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_CONFIGS = {
    "distilbert": (hf.DistilBertForSequenceClassification, hf.DistilBertConfig(hidden_dim=32, **_SIZES)),
    "bert-base": (hf.BertForSequenceClassification, hf.BertConfig(intermediate_size=32, **_SIZES)),
    "gpt2": (hf.GPT2LMHeadModel, hf.GPT2Config(vocab_size=50, bos_token_id=0, eos_token_id=0, **_SIZES)),
    "wide-decoder": (hf.LlamaForCausalLM, hf.LlamaConfig(vocab_size=50, intermediate_size=32, **_SIZES)),
}


def _build(name):
    kind, config = _CONFIGS[name]
    with torch.device("cpu"):
        return kind(config)


def shrink(patch):
    """Make the models small and the timings short, with `patch` as for `setattr`."""
    small = {
        name: StandardModel(partial(_build, name), (8,), (1, 2), model.decodes)
        for name, model in standard_models.MODELS.items()
    }
    patch(standard_models, "MODELS", small)
    patch(standard_models, "_SECONDS", 0.01)
    patch(standard_models, "_TOKEN_IDS", (1, 50))
    patch(meters, "_ENOUGH_MOVES", 4)


def mock_nvml(patch):
    """Give NVML one board, which is idle during the first measurement and busy from then on."""
    board = {"millijoules": 1e9, "read_at": time.perf_counter(), "watts": IDLE_W}

    def handle(uuid):
        if uuid != f"GPU-{UUID}":
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return board

    def energy(board):
        now = time.perf_counter()
        board["millijoules"] += 1e3 * board["watts"] * (now - board["read_at"])
        board["read_at"] = now
        return int(board["millijoules"])

    def during(meter, work, measure=meters.Meter.during):
        measured = measure(meter, work)
        board["watts"] = BUSY_W
        return measured

    patch(pynvml, "nvmlInit", mock.create_autospec(pynvml.nvmlInit))
    patch(pynvml, "nvmlDeviceGetHandleByUUID", handle)
    patch(pynvml, "nvmlDeviceGetTotalEnergyConsumption", energy)
    patch(meters.Meter, "during", during)


if __name__ == "__main__":
    shrink(setattr)
    mock_nvml(setattr)
    meters.rapl = partial(meters.nvml, UUID)
    runpy.run_module("neuro.experiment.measuring.gpu_worker", run_name="__main__")
