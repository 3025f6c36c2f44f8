# Unsupervised learning on the chip. Try --set model.parameters.chip_limits=false.
format: 1
description: >-
  Competing neurons learn scikit-learn's 8 by 8 digits by STDP, without labels. Afterwards each is named after the
  digit that it answers most, and they vote on images that they never saw. A sample is one training image.
model:
  source: digits
  parameters: {neurons: 200, images: 4400, chip_limits: true}
hardware: [loihi2, transformorphic]
seed: 0
