cluster_name: training
provider: {type: aws, region: us-east-1}
max_workers: 4
idle_timeout_minutes: 1
head_node_type: head
available_node_types:
  head: {resources: {CPU: 0}, node_config: {}, max_workers: 0}
  gpu: {resources: {CPU: 32, GPU: 4}, node_config: {}, max_workers: 4}
