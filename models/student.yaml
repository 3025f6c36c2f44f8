format: 1
description: An untrained spiking transformer for two classes of sentences, 128 wide, with only binary spikes.
source: student.py:build
tokenizer: distilbert/distilbert-base-uncased-finetuned-sst-2-english
task: classification
