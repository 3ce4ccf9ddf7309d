# Each fix of behaviour in `ray/autoscaler` from 2.52 to 2.61, as edits that undo it in Ray 2.61.
# An edit is a text of `file`, and what takes its place; it may be in one `function`.
# Where Ray made one fix in several places, each is undone alone, unless they guard each other.

- what: A pool whose nodes never start is retried for ever
  fixed_in: "2.53"
  half: v2
  file: v2/instance_manager/subscribers/cloud_resource_monitor.py
  edits: [["== Instance.ALLOCATION_TIMEOUT:", "== -1:"]]

- what: request_resources makes every round of v1 fail
  fixed_in: "2.54"
  half: v1
  file: _private/commands.py
  edits: [["json.dumps(to_request_v1)", "json.dumps(to_request)"]]
- what: A missing address ends the round when stale addresses are pruned
  fixed_in: "2.54"
  half: v1
  file: _private/autoscaler.py
  function: _update
  edits: &unguarded [["except Exception:", "except ZeroDivisionError:"]]
- what: A missing address ends the round when idle nodes are looked for
  fixed_in: "2.54"
  half: v1
  file: _private/autoscaler.py
  function: terminate_nodes_to_enforce_config_constraints
  edits: *unguarded
- what: A missing address ends the round when a termination is planned
  fixed_in: "2.54"
  half: v1
  file: _private/autoscaler.py
  function: schedule_node_termination
  edits: *unguarded
- what: A missing address ends the round when a setup has ended
  fixed_in: "2.54"
  half: v1
  file: _private/autoscaler.py
  function: process_completed_updates
  edits: *unguarded
- what: A missing address ends the round when nodes are sorted
  fixed_in: "2.54"
  half: v1
  file: _private/autoscaler.py
  function: last_time_used
  edits: *unguarded
- what: A missing address ends the round when a heartbeat is checked
  fixed_in: "2.54"
  half: v1
  file: _private/autoscaler.py
  function: heartbeat_on_time
  edits: *unguarded
- what: A missing address ends the round when unhealthy nodes are looked for
  fixed_in: "2.54"
  half: v1
  file: _private/autoscaler.py
  function: terminate_unhealthy_nodes
  edits: *unguarded
- what: Machines are tagged with SHA-1, which FIPS forbids
  fixed_in: "2.54"
  half: v1
  file: _private/util.py
  function: hash_launch_conf
  edits: [["hashlib.sha256()", "hashlib.sha1()"]]
- what: Lowering a maximum while launches are queued stops all scaling
  fixed_in: "2.54"
  half: v2
  file: v2/instance_manager/reconciler.py
  function: _scale_cluster
  edits: [["instance_status == IMInstance.QUEUED", "instance_status == -1"]]
- what: Lowering a maximum during a setup stops all scaling
  fixed_in: "2.54"
  half: v2
  file: v2/instance_manager/reconciler.py
  function: _scale_cluster
  edits: [["IMInstance.RAY_INSTALLING,", ""]]
- what: A boot of more than five minutes is given up
  fixed_in: "2.54"
  half: v2
  file: v2/instance_manager/config.py
  edits: [['ALLOCATE_STATUS_TIMEOUT_S", 60 * 60', 'ALLOCATE_STATUS_TIMEOUT_S", 300']]

- what: A launch whose read of Kubernetes fails is awaited for ten minutes
  fixed_in: "2.55"
  half: v2
  file: v2/instance_manager/cloud_providers/kuberay/cloud_provider.py
  function: launch
  edits: &unread [["except Exception as e:", "except (Exception if scale_request else ()) as e:"]]
- what: A termination whose read of Kubernetes fails is awaited for five minutes
  fixed_in: "2.55"
  half: v2
  file: v2/instance_manager/cloud_providers/kuberay/cloud_provider.py
  function: terminate
  edits: *unread
- what: A machine that vanishes after it has timed out stops all scaling
  fixed_in: "2.55"
  half: v2
  file: v2/instance_manager/common.py
  edits: [["process itself.\n                Instance.TERMINATED,", "process itself."]]
- what: A machine that vanishes after a failed termination stops all scaling
  fixed_in: "2.55"
  half: v2
  file: v2/instance_manager/common.py
  edits: [["request.\n                Instance.TERMINATED,", "request."]]
- what: A refused token is retried for ever
  fixed_in: "2.55"
  half: v2
  file: v2/autoscaler.py
  edits: [["except AuthenticationError as e:", "except ZeroDivisionError as e:"]]
- what: A cluster without an autoscaler is told of launches and removals
  fixed_in: "2.55"
  half: v2
  file: v2/event_logger.py
  edits: [["= log_cluster_shape", "= True"]]

- what: A v5e slice is not launched for its head resource
  fixed_in: "2.56"
  half: v1
  file: _private/kuberay/utils.py
  edits: [['podslice": "v5litepod"', 'podslice": "v5e"']]
- what: A tpu7x slice is not launched for its head resource
  fixed_in: "2.56"
  half: v2
  file: _private/kuberay/utils.py
  edits: [['"tpu7x": "v7x",', ""]]
- what: An unknown TPU keeps the autoscaler from starting
  fixed_in: "2.56"
  half: v2
  file: _private/kuberay/utils.py
  edits: [["generation.get(accelerator)", "generation[accelerator]"]]
- what: request_resources refuses a fraction
  fixed_in: "2.56"
  half: v1
  file: sdk/sdk.py
  edits: [["(int, float)", "int"]]
- what: request_resources takes True for 1
  fixed_in: "2.56"
  half: v2
  file: sdk/sdk.py
  edits: [["isinstance(value, bool)", "False"]]
- what: Every round counts a stopped node again
  fixed_in: "2.56"
  half: v2
  file: v2/metrics_reporter.py
  function: report_instances
  edits:
    - - "for instance in instances:"
      - "for instance in instances:\n            self.inc_stopped_nodes(instance.status == IMInstance.TERMINATED)"
- what: Without an autoscaler, nodes of one type pass for too many
  fixed_in: "2.56"
  half: v2
  file: v2/instance_manager/config.py
  edits: [['v["max_workers"] for v in', "1 for v in"]]
- what: A pool that once timed out never gets its priority back
  fixed_in: "2.56"
  half: v2
  file: v2/instance_manager/subscribers/cloud_resource_monitor.py
  edits: [["if diff < safety_floor:", "if True:"]]
- what: The status names no instance type for pending and failed launches
  fixed_in: "2.56"
  half: v2
  file: v2/instance_manager/reconciler.py
  edits: [["return autoscaling_config.get_provider_instance_type(instance_type)", 'return ""']]
- what: A resize that has ended is undone as timed out
  fixed_in: "2.56"
  half: v2
  file: v2/schema.py
  edits: [["and not self.need_sync_with_raylet()", ""]]
- what: A pod that is still starting is not counted at its maxima
  fixed_in: "2.56"
  half: v2
  file: v2/schema.py
  function: can_resize_up
  edits: [["self.last_failed_at is None", "self.raylet_id and self.last_failed_at is None"]]

- what: A node that the GCS forgets keeps its machine
  fixed_in: "2.57"
  half: v2
  file: v2/instance_manager/reconciler.py
  edits: [["if instance.node_id in ray_node_ids:", "if True:"]]
- what: A running instance without a node fails every round
  fixed_in: "2.57"
  half: v2
  file: v2/scheduler.py
  edits: [["if instance.ray_node is None:", "if False:"]]
- what: A pod that timed out is not replaced in a group at its maximum
  fixed_in: "2.57"
  half: v2
  file: v2/instance_manager/reconciler.py
  function: _step_next
  edits:
    - ["Reconciler._terminate_instances(instance_manager=instance_manager)", "pass"]
    - - "if not autoscaling_config.disable_node_updaters():"
      - "Reconciler._terminate_instances(instance_manager)\n        if not autoscaling_config.disable_node_updaters():"
- what: A machine whose Ray has started again is ended
  fixed_in: "2.57"
  half: v2
  file: v2/instance_manager/reconciler.py
  edits: [["in active_cloud_instance_ids", "in ()"]]
- what: Removing a pool that once had a node makes every round fail
  fixed_in: "2.57"
  half: v2
  file: v2/metrics_reporter.py
  edits: [["status_count_by_type[instance.instance_type]", "dict(status_count_by_type)[instance.instance_type]"]]
- what: Removing a pool whose node boots makes every round fail
  fixed_in: "2.57"
  half: v2
  file: v2/metrics_reporter.py
  edits: [["if instance.instance_type not in node_type_configs:", "if False:"]]

- what: A RayCluster's priorities are not read
  fixed_in: "2.59"
  half: v2
  file: _private/kuberay/autoscaling_config.py
  edits: [["if priority is not None:", "if False:"]]
- what: v1 takes a dead node for a live one
  fixed_in: "2.59"
  half: v1
  file: _private/monitor.py
  edits: [["if node.status != NodeStatus.DEAD", "if True"]]
- what: When two pools fail in one launch, one waits ten minutes for its retry
  fixed_in: "2.59"
  half: v2
  file: v2/instance_manager/reconciler.py
  edits:
    - - "for error in cloud_provider_errors:\n            if isinstance(error, LaunchNodeError):"
      - "for error in {e.request_id: e for e in cloud_provider_errors}.values():\n            if isinstance(error, LaunchNodeError):"
- what: One pod is deleted twice
  fixed_in: "2.59"
  half: v2
  file: v2/instance_manager/subscribers/cloud_instance_updater.py
  edits: [["dict.fromkeys(", "list("]]

- what: A launch that maxReplicas has capped is awaited for ten minutes
  fixed_in: "2.60"
  half: v2
  file: v2/instance_manager/cloud_providers/kuberay/cloud_provider.py
  edits: [["if nodes_to_reject:", "if False:"]]
- what: One refusal fails every instance of a launch
  fixed_in: "2.60"
  half: v2
  file: v2/instance_manager/reconciler.py
  edits: [["remaining_launch_failures[launch_error_key] -= 1", "pass"]]
- what: Of several refused batches, only the last is retried
  fixed_in: "2.60"
  half: v2
  file: v2/instance_manager/reconciler.py
  edits: [["] += error.count", "] = error.count"]]
- what: A bundle that needs nothing gets a node of its own
  fixed_in: "2.60"
  half: v2
  file: v2/scheduler.py
  edits: [["if key not in seen:", "if key and key not in seen:"]]
- what: A running node is thought to lack implicit resources
  fixed_in: "2.60"
  half: v2
  file: v2/scheduler.py
  edits: [["1.0 if k.startswith(IMPLICIT_RESOURCE_PREFIX) else 0.0", "0.0"]]
- what: The minimum keeps the node that has been idle longest
  fixed_in: "2.60"
  half: v2
  file: v2/scheduler.py
  function: _enforce_idle_termination
  edits: [["key=ResourceDemandScheduler._sort_nodes_for_termination", "key=lambda _: 0"]]
- what: Pending nodes stay after their demand has gone, whatever their timeout
  fixed_in: "2.60"
  half: v2
  file: v2/instance_manager/config.py
  edits: [["if timeout_s >= 0 else None", "if False else None"]]

- what: v1 writes replicas below minReplicas
  fixed_in: "2.61"
  half: v1
  file: _private/kuberay/node_provider.py
  edits: &unclamped [["if group_min_replicas > target_replicas:", "if False:"]]
- what: v2 writes replicas below minReplicas
  fixed_in: "2.61"
  half: v2
  file: v2/instance_manager/cloud_providers/kuberay/cloud_provider.py
  edits: *unclamped
- what: A long queue of one shape hides every later shape
  fixed_in: "2.61"
  half: v1
  file: _private/monitor.py
  edits:
    - - "extend(shape for shape, count in shapes if count > i)"
      - "extend(shape for shape, count in shapes for _ in range(count * (i == 0)))"
- what: An instance's history grows without end
  fixed_in: "2.61"
  half: v2
  file: v2/instance_manager/common.py
  edits: [["> MAX_STATUS_HISTORY_LENGTH:", "> 10**9:"]]
- what: The records of ended instances are kept for ever
  fixed_in: "2.61"
  half: v2
  file: v2/instance_manager/reconciler.py
  edits: [["if retention_s < 0:", "if True:"]]
- what: v1 scales from a head that is not the leader
  fixed_in: "2.61"
  half: v1
  file: _private/monitor.py
  edits: &always_leads [["not self.gcs_client.is_gcs_leader()", "False"]]
- what: v2 scales from a head that is not the leader
  fixed_in: "2.61"
  half: v2
  file: v2/monitor.py
  edits: *always_leads
- what: Workers start without the file's mode of authentication
  fixed_in: "2.61"
  half: v1
  file: _private/updater.py
  edits: [["if auth_mode:", "if False:"]]
