# Other operators also export metrics named controller_runtime_* and workqueue_*. The rules on those
# metrics therefore match only targets that also export controller_manager_build_info.
groups:
  - name: controller-manager
    rules:
      - alert: ControllerManagerAbsent
        expr: absent(controller_manager_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of controller-manager can be scraped.
      - alert: ControllerManagerControllerNotRunning
        # Exclude nodepool-label in a cluster without Cluster API. It is enabled by default, but has
        # nothing to do there.
        expr: >-
          max by (job, controller) (controller_manager_controller_state{state=~"running|skipped"}) == 0
          unless on (job, controller)
          label_replace(controller_manager_cluster_api_absent == 1, "controller", "nodepool-label", "", "")
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.controller }} is not running on any replica."
      - alert: ControllerManagerReconcileErrors
        expr: >-
          rate(controller_runtime_reconcile_errors_total[5m]) > 0
          and on (job, instance) controller_manager_build_info
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.controller }} keeps failing to reconcile at least one object."
      - alert: ControllerManagerQueueBacklog
        expr: workqueue_depth > 100 and on (job, instance) controller_manager_build_info
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.controller }} has a backlog of more than 100 items in its work queue."
      - alert: ControllerManagerWebhookErrors
        expr: >-
          rate(controller_runtime_webhook_requests_total{code!="200"}[5m]) > 0
          and on (job, instance) controller_manager_build_info
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The webhook {{ $labels.webhook }} keeps returning HTTP status {{ $labels.code }}."
      - alert: ControllerManagerCertificateExpiring
        expr: (controller_manager_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The webhook certificate expires within a week.
      - alert: ControllerManagerUndecodableObjects
        expr: increase(controller_manager_informer_undecodable_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Some {{ $labels.resource }} cannot be decoded, and are skipped."
      - alert: ControllerManagerStoreStale
        expr: avg_over_time(controller_manager_informer_stale[10m]) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The manager's cache of {{ $labels.resource }} is stale."
      - alert: ControllerManagerDiscoveryUnhealthy
        expr: controller_manager_discovery_healthy == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "HyperNodes are no longer updated from the discovery source {{ $labels.source }}."
      - alert: ControllerManagerCloudCallsFailing
        expr: >-
          sum by (job, operation) (rate(controller_manager_cloud_calls_total{result!="success"}[10m]))
          / sum by (job, operation) (rate(controller_manager_cloud_calls_total[10m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Most {{ $labels.operation }} calls to the cloud provider are failing."
      - alert: ControllerManagerNodeDeletionsHeld
        expr: controller_manager_cloud_node_deletions_held > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The instances of some Nodes were not found. The Nodes are kept, because the cloud account may be wrong.
      - alert: ControllerManagerPoolDown
        expr: max by (job, pool) (controller_manager_pool_down) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The edge pool {{ $labels.pool }} is cut off or down."
      - alert: ControllerManagerEvictionsHeld
        expr: max by (job) (controller_manager_pool_evictions_held) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} pods stay on nodes that are down, and are not replaced elsewhere."
