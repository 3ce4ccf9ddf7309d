# A job needs a GPU node, and for the first 20 minutes the cloud has none.
jobs:
  - {name: train, gpus: 1, duration: 15m}
faults:
  - {kind: stockout, pool: gpu, for: 20m}
