format: 1
description: DistilGPT-2, a language model of six GPT-2 blocks, by Hugging Face.
source: distilbert/distilgpt2
task: language
