# Two rounds of preparing and training, with a stockout and a preemption on the way.
deadline: 2h
jobs:
  - {name: prepare, count: 10, cpus: 8, memory: 24GB, duration: 9m}
  - {name: train, count: 4, needs: prepare, cpus: 4, gpus: 1, duration: 25m}
  - {name: index, count: 3, at: 32m, cpus: 16, duration: 8m}
  - {name: evaluate, needs: [train, index], count: 2, cpus: 16, duration: 6m}
faults:
  - {kind: stockout, pool: gpu, at: 8m, for: 10m}
  - {kind: preempt, node: gpu-2, at: 28m, notice: 2m}
