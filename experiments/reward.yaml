# Reinforcement learning on the chip. Try --set model.parameters.chip_limits=false.
format: 1
description: >-
  Five agents each learn the way through a small maze by reward-modulated STDP, from one reward at the end of an
  episode. They are then tested with their weights frozen. A sample is one training episode.
model:
  source: maze
  parameters: {episodes: 200, agents: 5, chip_limits: true}
hardware: [loihi2, transformorphic]
seed: 0
