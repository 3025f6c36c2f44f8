# A small transformer that ships with neuro-sim, so nothing is downloaded.
format: 1
description: >-
  A two-block encoder says which of four families of symbols is the commonest in a made-up sequence.
model: majority
data: {path: data/majority.npz}
calibration: {path: data/majority-calibration.npz}
convert: {code: binary}
hardware: [loihi2, transformorphic]
baselines: [h100, jetson-orin-nano]
seed: 0
