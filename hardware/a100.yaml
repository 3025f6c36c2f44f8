# "Second-hand" marks a figure that was read in someone else's quotation of the source named.
format: 1
type: gpu
name: A100
basis: modelled
description: >-
  NVIDIA A100 SXM, 80 GB. Latency is fitted to published BERT-base timings on an A100. Its energy is not
  measured.
process_nm:
  value: 7
  kind: assumed
  source: The node commonly given; not checked against a datasheet.
bandwidth_gb_per_s:
  value: 2039
  kind: datasheet
  source: NVIDIA's datasheet (second-hand)
bandwidth_efficiency:
  value: 0.65
  range: [0.5, 0.85]
  kind: derived
  source: >-
    An H100 reading 16 GB of weights in 7.3 ms, for Llama 3.1 8B at batch 8 in ml-energy/leaderboard. The
    range is assumed.
idle_w:
  value: 81
  range: [55, 105]
  kind: assumed
  source: 55 W unconfirmed, plus the 26 W that a CUDA context adds in arXiv:2605.23918 (abstract).
busy_w:
  value: 400
  range: [276, 400]
  kind: assumed
  source: >-
    The power limit in NVIDIA's datasheet (second-hand). The low end is the 69% of its limit that an H100
    draws when memory-bound, in ml-energy/leaderboard. That it draws its limit whenever it computes is our
    assumption, and counts against the GPU.

fp16:
  peak_tops:
    value: 312
    kind: datasheet
    source: NVIDIA's datasheet, dense (second-hand)
  fused:
    floor_per_product_us:
      value: 15.4
      range: [9.3, 18.9]
      kind: fitted
      source: >-
        The geometric mean of the three batch-1 times of BERT-base in docs/bert_guide.md of
        NVIDIA/FasterTransformer, over its 72 matrix products. The low end is 0.67 ms in demo/BERT/README.md
        of NVIDIA/TensorRT.
    efficiency:
      value: 0.42
      range: [0.31, 0.57]
      kind: fitted
      source: >-
        The geometric mean over the three batch-32 shapes of BERT-base in docs/bert_guide.md of
        NVIDIA/FasterTransformer. The high end is batch 128, length 128 in demo/BERT/README.md of
        NVIDIA/TensorRT.
  eager:
    floor_per_product_us:
      value: 59.4
      range: [57.8, 62.1]
      kind: fitted
      source: >-
        The batch-1 TorchScript times of BERT-base in docs/bert_guide.md of NVIDIA/FasterTransformer, over
        72 products.
    efficiency:
      value: 0.23
      range: [0.22, 0.24]
      kind: fitted
      source: >-
        The two largest TorchScript shapes of BERT-base in docs/bert_guide.md of NVIDIA/FasterTransformer.

int8:
  peak_tops:
    value: 624
    kind: datasheet
    source: NVIDIA's datasheet, dense (second-hand)
  fused:
    floor_per_product_us:
      value: 22.6
      range: [8.1, 24.3]
      kind: fitted
      source: >-
        The batch-1 int8-v2 times of BERT-base in docs/bert_guide.md of NVIDIA/FasterTransformer, over 72
        products. The low end is 0.58 ms in demo/BERT/README.md of NVIDIA/TensorRT.
    efficiency:
      value: 0.32
      range: [0.29, 0.56]
      kind: fitted
      source: >-
        The two largest int8-v2 shapes of BERT-base in docs/bert_guide.md of NVIDIA/FasterTransformer. The
        high end is batch 128, length 128 in demo/BERT/README.md of NVIDIA/TensorRT.
