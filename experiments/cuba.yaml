# A recurrent network with no input. Try --set model.parameters.neurons=40000.
format: 1
description: >-
  The CUBA benchmark of Brette et al. (2007): LIF neurons with 80 random inputs each keep each other firing.
  The one sample is a second of that.
model: {source: cuba, parameters: {neurons: 4000}}
simulate: {steps: 10000}
hardware: [loihi2, transformorphic]
seed: 0
