# A cluster for `ray up`: a head that runs no tasks, CPU workers and GPU workers.
# Ray works out each node's CPUs, GPUs and memory from its instance type.
cluster_name: example
max_workers: 14
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m5.xlarge
  cpu:
    min_workers: 0
    max_workers: 10
    node_config:
      InstanceType: m5.2xlarge  # 8 CPUs
  gpu:
    min_workers: 0
    max_workers: 4
    node_config:
      InstanceType: g5.2xlarge  # 8 CPUs and one A10G
