# Cases for "promtool test rules", for a release called fleetgate in the namespace ops. The test adds rule_files.
tests:
- name: one replica fails, and then the other
  interval: 1m
  input_series:
  - {series: 'up{job="fleetgate", namespace="ops", instance="a"}', values: 0x40}
  - {series: 'up{job="fleetgate", namespace="ops", instance="b"}', values: 1x20 0x20}
  alert_rule_test:
  - {eval_time: 10m, alertname: FleetgateReplicaDown}
  - {eval_time: 20m, alertname: FleetgateDown}
  - eval_time: 20m
    alertname: FleetgateReplicaDown
    exp_alerts:
    - exp_labels: {job: fleetgate, namespace: ops, instance: a, severity: warning}
      exp_annotations:
        summary: The replica a cannot be scraped.
        description: Other replicas still answer. Read this one's log.
  - {eval_time: 24m, alertname: FleetgateDown}
  - eval_time: 30m
    alertname: FleetgateDown
    exp_alerts:
    - exp_labels: {job: fleetgate, namespace: ops, severity: critical}
      exp_annotations:
        summary: No replica of the gateway can be scraped.
        description: Read the gateway's log, and the target's error in Prometheus.
  - {eval_time: 40m, alertname: FleetgateReplicaDown}

- name: only another release has targets
  interval: 1m
  input_series:
  - {series: 'up{job="fleetgate", namespace="staging", instance="a"}', values: 1x10}
  alert_rule_test:
  - eval_time: 10m
    alertname: FleetgateDown
    exp_alerts:
    - exp_labels: {job: fleetgate, namespace: ops, severity: critical}
      exp_annotations:
        summary: No replica of the gateway can be scraped.
        description: Read the gateway's log, and the target's error in Prometheus.

- name: the lead passes on, and is then lost
  interval: 1m
  input_series:
  - {series: 'fleetgate_leader{job="fleetgate", namespace="ops", instance="a"}', values: 1x4 0x25}
  - {series: 'fleetgate_leader{job="fleetgate", namespace="ops", instance="b"}', values: 0x6 1x9 0x13}
  alert_rule_test:
  - {eval_time: 6m, alertname: FleetgateNoLeader}
  - {eval_time: 15m, alertname: FleetgateNoLeader}
  - eval_time: 25m
    alertname: FleetgateNoLeader
    exp_alerts:
    - exp_labels: {job: fleetgate, namespace: ops, severity: critical}
      exp_annotations:
        summary: No replica of the gateway leads.
        description: Nothing writes the status of Clusters, or adds those of inventories. Check the gateway's etcd.

- name: east blinks, and one replica loses west
  interval: 1m
  input_series:
  - {series: 'fleetgate_cluster_ready{job="fleetgate", namespace="ops", instance="a", cluster="east"}', values: 1x7 0 0 0}
  - {series: 'fleetgate_cluster_ready{job="fleetgate", namespace="ops", instance="a", cluster="west"}', values: 1x10}
  - {series: 'fleetgate_cluster_ready{job="fleetgate", namespace="ops", instance="b", cluster="west"}', values: 0x10}
  alert_rule_test:
  - eval_time: 10m
    alertname: FleetgateClusterNotReady
    exp_alerts:
    - exp_labels: {job: fleetgate, namespace: ops, cluster: west, severity: warning}
      exp_annotations:
        summary: The cluster west is not Ready.
        description: Run "fleetgate cluster check west".

- name: west is down, and east refuses one type
  interval: 1m
  input_series:
  - {series: 'fleetgate_cluster_ready{job="fleetgate", namespace="ops", instance="a", cluster="east"}', values: 1x20}
  - {series: 'fleetgate_cluster_ready{job="fleetgate", namespace="ops", instance="a", cluster="west"}', values: 0x20}
  - {series: 'fleetgate_cache_clusters{job="fleetgate", namespace="ops", instance="a", api_version="v1", resource="pods", state="Synced"}', values: 1x20}
  - {series: 'fleetgate_cache_clusters{job="fleetgate", namespace="ops", instance="a", api_version="v1", resource="pods", state="Stale"}', values: 1x20}
  - {series: 'fleetgate_cache_clusters{job="fleetgate", namespace="ops", instance="a", api_version="v1", resource="nodes", state="Refused"}', values: 1x20}
  - {series: 'fleetgate_cache_clusters{job="fleetgate", namespace="ops", instance="a", api_version="v1", resource="nodes", state="Stale"}', values: 1x20}
  alert_rule_test:
  - {eval_time: 10m, alertname: FleetgateCacheIncomplete}
  - eval_time: 20m
    alertname: FleetgateCacheIncomplete
    exp_alerts:
    - exp_labels: {job: fleetgate, namespace: ops, api_version: v1, resource: nodes, severity: warning}
      exp_annotations:
        summary: The cache of nodes is incomplete in a cluster that is Ready.
        description: Run "fleetgate status", which names the cluster and the cause.

- name: every cluster is Ready, and one type is stale
  interval: 1m
  input_series:
  - {series: 'fleetgate_cluster_ready{job="fleetgate", namespace="ops", instance="a", cluster="east"}', values: 1x20}
  - {series: 'fleetgate_cache_clusters{job="fleetgate", namespace="ops", instance="a", api_version="v1", resource="pods", state="Stale"}', values: 1x20}
  - {series: 'fleetgate_cache_clusters{job="fleetgate", namespace="ops", instance="a", api_version="v1", resource="widgets", state="Absent"}', values: 1x20}
  - {series: 'fleetgate_cache_clusters{job="fleetgate", namespace="ops", instance="a", api_version="v1", resource="gadgets", state="OtherVersion"}', values: 1x20}
  alert_rule_test:
  - eval_time: 20m
    alertname: FleetgateCacheIncomplete
    exp_alerts:
    - exp_labels: {job: fleetgate, namespace: ops, api_version: v1, resource: pods, severity: warning}
      exp_annotations:
        summary: The cache of pods is incomplete in a cluster that is Ready.
        description: Run "fleetgate status", which names the cluster and the cause.

- name: the history's store fails briefly, and then for good
  interval: 1m
  input_series:
  - {series: 'fleetgate_history_recording{job="fleetgate", namespace="ops", instance="a"}', values: 0x9 1 0x20}
  alert_rule_test:
  - {eval_time: 20m, alertname: FleetgateHistoryNotRecording}
  - eval_time: 30m
    alertname: FleetgateHistoryNotRecording
    exp_alerts:
    - exp_labels: {job: fleetgate, namespace: ops, severity: warning}
      exp_annotations:
        summary: The gateway does not record changes.
        description: Run "fleetgate status", which gives the cause. The history has a gap for this time.

- name: one route fails often, and another seldom
  interval: 1m
  input_series:
  - {series: 'fleetgate_requests_total{job="fleetgate", namespace="ops", instance="a", route="fleet", code="200"}', values: 0+80x20}
  - {series: 'fleetgate_requests_total{job="fleetgate", namespace="ops", instance="a", route="fleet", code="503"}', values: 0+20x20}
  - {series: 'fleetgate_requests_total{job="fleetgate", namespace="ops", instance="a", route="cluster", code="200"}', values: 0+50x20}
  - {series: 'fleetgate_requests_total{job="fleetgate", namespace="ops", instance="a", route="cluster", code="404"}', values: 0+45x20}
  - {series: 'fleetgate_requests_total{job="fleetgate", namespace="ops", instance="a", route="cluster", code="500"}', values: 0+5x20}
  alert_rule_test:
  - {eval_time: 10m, alertname: FleetgateRequestErrors}
  - eval_time: 20m
    alertname: FleetgateRequestErrors
    exp_alerts:
    - exp_labels: {job: fleetgate, namespace: ops, route: fleet, severity: warning}
      exp_annotations:
        summary: More than a tenth of the requests on the route fleet fail.
        description: Run "fleetgate status". The clusters' own errors count too.

- name: east has bursts, and west a lasting queue
  interval: 1m
  input_series:
  - {series: 'fleetgate_cluster_budget_waiting_requests{job="fleetgate", namespace="ops", instance="a", cluster="east"}', values: 9x9 0 9x9}
  - {series: 'fleetgate_cluster_budget_waiting_requests{job="fleetgate", namespace="ops", instance="a", cluster="west"}', values: 3x20}
  alert_rule_test:
  - eval_time: 20m
    alertname: FleetgateRequestBudgetExhausted
    exp_alerts:
    - exp_labels: {job: fleetgate, namespace: ops, cluster: west, severity: warning}
      exp_annotations:
        summary: The gateway's requests to west keep waiting for their turn.
        description: The cluster answers with 429, or --cluster-api-qps is too low for it.
