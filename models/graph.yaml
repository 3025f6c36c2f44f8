format: 1
description: A binary graph network that classifies nodes, beside a float one.
source: graph.py:experiment
