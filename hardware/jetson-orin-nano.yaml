# "Second-hand" marks a figure that was read in someone else's quotation of the source named.
format: 1
type: gpu
name: Jetson Orin Nano
basis: extrapolated
description: >-
  NVIDIA Jetson Orin Nano, 8 GB, in its 15 W mode; power is the whole module's. The floor and the efficiency
  are those of the T4, the smallest GPU with published timings.
process_nm:
  value: 8
  kind: datasheet
  source: NVIDIA's datasheet (second-hand)
bandwidth_gb_per_s:
  value: 68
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
  value: 5
  range: [2.2, 7]
  kind: assumed
  source: >-
    Unconfirmed. The low end is one user's reading after switching off all that could be, in NVIDIA
    developer forum thread 348662.
busy_w:
  value: 15
  range: [10, 15]
  kind: assumed
  source: >-
    The power limit in NVIDIA's datasheet (second-hand). The low end is assumed. That it draws its limit
    whenever it computes is our assumption, and counts against the GPU.

fp16:
  peak_tops:
    value: 10
    kind: derived
    source: Half the int8 rate.
  fused:
    floor_per_product_us:
      value: 23.9
      range: [15, 60]
      kind: assumed
      source: >-
        The T4's, from BERT-base in docs/bert_guide.md of NVIDIA/FasterTransformer: batch 1, length 32, over
        72 products. The range is assumed.
    efficiency:
      value: 0.33
      range: [0.25, 0.57]
      kind: assumed
      source: >-
        The T4's, from BERT-base in docs/bert_guide.md of NVIDIA/FasterTransformer: the mean over the three
        batch-32 shapes. The range is assumed.
  eager:
    floor_per_product_us:
      value: 148
      range: [144, 400]
      kind: assumed
      source: >-
        The T4's, from BERT-base in docs/bert_guide.md of NVIDIA/FasterTransformer: the batch-1 TorchScript
        times, over 72 products. The range is assumed.
    efficiency:
      value: 0.2
      range: [0.15, 0.24]
      kind: assumed
      source: >-
        The T4's, from BERT-base in docs/bert_guide.md of NVIDIA/FasterTransformer: the batch-32 TorchScript
        shapes. The range is assumed.

int8:
  peak_tops:
    value: 20
    kind: derived
    source: Half the sparse 40 TOPS in NVIDIA's datasheet (second-hand).
  fused:
    floor_per_product_us:
      value: 27.9
      range: [15, 60]
      kind: assumed
      source: >-
        The T4's, from BERT-base in docs/bert_guide.md of NVIDIA/FasterTransformer: int8-v2 at batch 1,
        lengths 32 and 128, over 72 products. The range is assumed.
    efficiency:
      value: 0.29
      range: [0.22, 0.56]
      kind: assumed
      source: >-
        The T4's, from BERT-base in docs/bert_guide.md of NVIDIA/FasterTransformer: the two largest int8-v2
        shapes. The range is assumed.
