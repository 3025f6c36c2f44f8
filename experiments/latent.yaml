# Text from bits. The bundled sentences are made up. For real ones, --set data.path=wiki.valid.raw
format: 1
description: >-
  An encoder turns a made-up sentence into a string of bits, and a spiking decoder writes a sentence from them.
  A sample is one held-out sentence through the decoder.
model:
  source: latent
  parameters: {bits: 32, dim: 128, vocabulary: 2000, epochs: 20}
data: {path: data/abstracts/sentences.txt}   # running text, whose last tenth is held out
hardware: [loihi2, transformorphic]
baselines: [h100, jetson-orin-nano]
seed: 0
