apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: one-group}
spec:
  enableInTreeAutoscaling: true
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        containers:
        - name: ray-head
  workerGroupSpecs:
  - groupName: cpu
    maxReplicas: 3
    template:
      spec:
        containers:
        - name: ray-worker
          resources: {limits: {cpu: 1}}
