format: 1
description: PageRank of a random graph, read from spike counts.
source: pagerank.py:experiment
