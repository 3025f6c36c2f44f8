# A graph algorithm in spikes. Try --set model.parameters.pages=5000.
format: 1
description: >-
  Each page of a random scale-free graph is a neuron, and each link a synapse. Spike counts converge on PageRank,
  which SciPy works out exactly for comparison. The one sample is the whole computation.
model:
  source: pagerank
  parameters: {pages: 1000, ticks: 200000}
hardware: [loihi2, transformorphic]
seed: 0
