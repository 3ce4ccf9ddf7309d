# The cluster of the study in docs/compare.md.
cluster_name: idle-timeouts
provider: {type: aws, region: us-east-1}
max_workers: 14
idle_timeout_minutes: 5
head_node_type: head
available_node_types:
  head: {resources: {CPU: 0}, node_config: {}, max_workers: 0}
  cpu: {resources: {CPU: 16, memory: 64000000000}, node_config: {}, max_workers: 8}
  gpu: {resources: {CPU: 8, GPU: 1, memory: 32000000000}, node_config: {}, max_workers: 6}
