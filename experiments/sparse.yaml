# Fine-tuning DistilBERT to be sparse: neuro-sim train sparse
# The bundled sentences only show the steps. For a useful model, --set train.data.path=sst2/train.tsv train.steps=650
format: 1
description: >-
  DistilBERT is pruned, and fine-tuned through its graded spikes with a penalty on synaptic operations. The
  bundled sentences were written for neuro-sim and are model-labelled.
model: distilbert-sst2
data: {path: data/reviews.tsv}
calibration: {path: data/calibration.tsv}
convert: {code: graded}
train:
  data: {path: data/calibration.tsv}
  epochs: 3
  batch_tokens: 400
  prune: {weights: 0.64, neurons: 0.5, heads: 0.25}
  synops: 10                  # the weight of S in the loss, for as long as it is above the target
  target_s: 0.07
hardware: [loihi2, transformorphic]
baselines: [h100, jetson-orin-nano]
seed: 0
