format: 1
description: ViT-B/16 for ImageNet's 1,000 classes at 224 pixels, by Google.
source: google/vit-base-patch16-224
task: classification
