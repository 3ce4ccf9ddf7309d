# Eight ranks on two nodes, of which the second computes 1.5 times slower.
jobs:
  - name: train
    gpus: 1
    training: {ranks: 8, steps: 1000, compute: 800ms, communication: 150ms, free: 50ms}
faults:
  - {kind: slow_node, node: gpu-2, factor: 1.5}
