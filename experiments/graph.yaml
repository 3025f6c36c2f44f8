# Learning on a graph. The bundled one is made up. For a real one, --set data.path=cora.npz --set repeats=10
format: 1
description: >-
  A graph network with weights of one bit classifies made-up papers from their words and citations, and gives each a
  binary code to search by. Every edge is a synapse. The one sample is the whole graph.
model:
  source: graph
  parameters: {bits: 64, hops: 2, epochs: 150}
data: {path: data/papers.npz}   # with the arrays features, edges, labels, train and test
hardware: [loihi2, transformorphic]
baselines: [h100, jetson-orin-nano]
seed: 0
