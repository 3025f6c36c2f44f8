format: 1
description: Neurons that learn handwritten digits by STDP, without labels.
source: digits.py:experiment
