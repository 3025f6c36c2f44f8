format: 1
description: A two-block encoder, 32 wide, that finds the commonest family of symbols in a sequence.
source: majority.py:build
weights: majority.safetensors
task: classification
