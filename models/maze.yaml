format: 1
description: Agents that learn the way through a maze from reward alone.
source: maze.py:experiment
