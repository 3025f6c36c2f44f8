format: 1
description: BERT base, fine-tuned by David Lim to label the names in a sentence.
source: dslim/bert-base-NER
task: tokens
