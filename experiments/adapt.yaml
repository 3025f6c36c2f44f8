# A transformer that keeps learning on the chip. For a real stream, --set adapt.data.path=FILE adapt.passes=1
format: 1
description: >-
  MiniLM, as spikes, feeds a read-out that learns sentiment by a local rule. Midway the labels are swapped. The
  bundled sentences were written for neuro-sim and are model-labelled.
model: minilm
data: {path: data/reviews.tsv}
calibration: {path: data/calibration.tsv}
adapt:
  data: {path: data/calibration.tsv}
  passes: 4                   # over the stream, for each of the two tasks
  weight_bits: 8
hardware: [loihi2, transformorphic]
baselines: [h100, jetson-orin-nano]
seed: 0
