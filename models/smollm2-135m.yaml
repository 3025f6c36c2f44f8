format: 1
description: SmolLM2-135M, a Llama-style language model of 30 blocks, by Hugging Face.
source: HuggingFaceTB/SmolLM2-135M
task: language
