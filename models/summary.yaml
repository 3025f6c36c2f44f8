format: 1
description: A binary policy that picks an abstract's summary, trained by reinforcement.
source: summary.py:experiment
