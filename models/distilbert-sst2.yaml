format: 1
description: DistilBERT with six blocks, fine-tuned for sentiment on SST-2 by Hugging Face.
source: distilbert/distilbert-base-uncased-finetuned-sst-2-english
task: classification
