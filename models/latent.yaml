format: 1
description: A variational autoencoder for sentences, with a binary latent and a spiking decoder.
source: latent.py:experiment
