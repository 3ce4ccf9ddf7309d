apiVersion: ray.io/v1
kind: RayService
metadata: {name: search}
spec:
  serveConfigV2: |
    applications:
      - name: search
        import_path: search.main:app
        deployments:
          - name: Ranker
            max_ongoing_requests: 8
            ray_actor_options: {num_cpus: 2}
            autoscaling_config:
              min_replicas: 1
              max_replicas: 6
              target_ongoing_requests: 2
              downscale_delay_s: 60
  rayClusterConfig:
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 60}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template: {spec: {containers: [{name: head, resources: {limits: {cpu: 2, memory: 8Gi}}}]}}
    workerGroupSpecs:
      - groupName: cpu
        maxReplicas: 5
        template: {spec: {containers: [{name: worker, resources: {limits: {cpu: 4, memory: 16Gi}}}]}}
