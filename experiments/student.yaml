# Distillation into a spiking student: neuro-sim train student
# The bundled sentences only show the steps. For a useful model, --set train.data.path=sst2/train.tsv
format: 1
description: >-
  A spiking transformer with only binary spikes learns from DistilBERT. The bundled sentences were written for
  neuro-sim and are model-labelled.
model: student
data: {path: data/reviews.tsv}
calibration: {path: data/calibration.tsv}
train:
  data: {path: data/calibration.tsv}
  teacher: distilbert-sst2
  inherit_embeddings: true    # start from the principal components of the teacher's table
  augment: 0.6                # further texts, made up from the data and labelled by the teacher alone
  epochs: 1.5
  learning_rate: 3.0e-3
  synops: 0.02                # the weight of S in the loss
# The GPU runs the student's own layers once, without spikes. To price the teacher there instead:
# baseline_model: distilbert-sst2
hardware: [loihi2, transformorphic]
baselines: [h100, jetson-orin-nano]
seed: 0
