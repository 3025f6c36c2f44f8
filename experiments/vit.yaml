# A vision transformer as spikes on two neuromorphic chips, against two GPUs.
format: 1
description: ViT-B/16 classifies crops of a few photographs. They have no labels, so it is scored against its source.

model: vit-base

data:                         # a folder of images; with subfolders, their names are the labels
  path: data/photos

calibration:
  path: data/photos-calibration

hardware: [loihi2, transformorphic]
baselines: [h100, jetson-orin-nano]
seed: 0
