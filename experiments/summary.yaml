# Summaries from reward. The bundled abstracts are made up. For real ones, --set data.path=scitldr --set repeats=3
format: 1
description: >-
  A binary policy picks the sentence that sums up a made-up abstract, and learns from ROUGE alone. Its last layer then
  goes on learning on the chip. A sample is one abstract through the policy.
model:
  source: summary
  parameters: {embedder: sentence-transformers/all-MiniLM-L6-v2, hidden: 256, epochs: 10, passes: 4}
data: {path: data/abstracts}   # a folder with train.jsonl, dev.jsonl and test.jsonl
hardware: [loihi2, transformorphic]
baselines: [h100, jetson-orin-nano]
seed: 0
