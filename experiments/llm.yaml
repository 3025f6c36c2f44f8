# A language model as spikes: its perplexity, and what prefill and decoding cost on chips and GPUs.
# `neuro-sim generate` takes its calibration, options and devices from this file.
format: 1
description: DistilGPT-2 predicts mixed English prose that was written for neuro-sim by a model.

model: distilgpt2             # try --set model=smollm2-135m

data:                         # running text, cut into windows; a sample is one window
  path: data/prose.txt
  # length: 256               # tokens in a window, which the chips' memory is sized for
  # limit: 16                 # the first windows only

calibration:
  path: data/prose-calibration.txt

convert:
  code: binary                # binary, graded or rate
  # max_kl: 0.05              # a budget in nats; or target_s, in synaptic operations for each dense MAC
  # method: gradient          # a step for each channel, which saves spikes
  # weight_bits: 4
  # prune: 0.3

hardware: [loihi2, transformorphic]
baselines: [h100, jetson-orin-nano]
seed: 0
