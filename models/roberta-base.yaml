format: 1
description: RoBERTa base, a masked language model, by Facebook AI.
source: FacebookAI/roberta-base
task: tokens
