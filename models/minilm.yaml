format: 1
description: all-MiniLM-L6-v2, which embeds a sentence in 384 numbers, by the Sentence Transformers project.
source: sentence-transformers/all-MiniLM-L6-v2
task: embedding
