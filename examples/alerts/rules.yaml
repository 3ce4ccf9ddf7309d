groups:
  - name: ray-autoscaler
    rules:
      # Only v1 counts these exceptions, so this rule goes silent after an upgrade to v2.
      - alert: LaunchesFail
        expr: sum(increase(autoscaler_node_launch_exceptions_total[5m])) > 0
        for: 10m
      # v2 shows a refused launch as a node that stays pending.
      - alert: NodesDoNotCome
        expr: >-
          sum(increase(autoscaler_node_launch_exceptions_total[5m])) > 0
          or sum(autoscaler_pending_nodes) > 0
        for: 10m
