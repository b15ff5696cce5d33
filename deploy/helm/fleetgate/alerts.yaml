# Prometheus rules for a gateway whose job is called fleetgate. The chart's PrometheusRule is made from this file.
groups:
- name: fleetgate
  rules:
  # The first half is for targets that fail, and the second for none at all. Both keep the job's labels.
  - alert: FleetgateDown
    expr: max by (job, namespace) (up{job="fleetgate"}) == 0 or absent(up{job="fleetgate"})
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No replica of the gateway can be scraped.
      description: Read the gateway's log, and the target's error in Prometheus.

  - alert: FleetgateReplicaDown
    expr: up{job="fleetgate"} == 0 and on (job, namespace) up{job="fleetgate"} == 1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The replica {{ $labels.instance }} cannot be scraped.
      description: Other replicas still answer. Read this one's log.

  - alert: FleetgateNoLeader
    expr: max by (job, namespace) (fleetgate_leader{job="fleetgate"}) == 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No replica of the gateway leads.
      description: Nothing writes the status of Clusters, or adds those of inventories. Check the gateway's etcd.

  # One replica is enough, because its callers do not get the cluster from another.
  - alert: FleetgateClusterNotReady
    expr: min by (job, namespace, cluster) (fleetgate_cluster_ready{job="fleetgate"}) == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: The cluster {{ $labels.cluster }} is not Ready.
      description: Run "fleetgate cluster check {{ $labels.cluster }}".

  # A cluster that is not Ready is incomplete for every type, and has its own alert.
  - alert: FleetgateCacheIncomplete
    expr: |
      max by (job, namespace, api_version, resource) (
        sum without (state) (fleetgate_cache_clusters{job="fleetgate", state!~"Synced|Absent|OtherVersion"})
        > ignoring (api_version, resource) group_left ()
        sum without (cluster) (1 - fleetgate_cluster_ready{job="fleetgate"})
      )
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The cache of {{ $labels.resource }} is incomplete in a cluster that is Ready.
      description: Run "fleetgate status", which names the cluster and the cause.

  - alert: FleetgateHistoryNotRecording
    expr: min by (job, namespace) (fleetgate_history_recording{job="fleetgate"}) == 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The gateway does not record changes.
      description: Run "fleetgate status", which gives the cause. The history has a gap for this time.

  - alert: FleetgateRequestErrors
    expr: |
      sum by (job, namespace, route) (rate(fleetgate_requests_total{job="fleetgate", code=~"5.."}[5m]))
      / sum by (job, namespace, route) (rate(fleetgate_requests_total{job="fleetgate"}[5m])) > 0.1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: More than a tenth of the requests on the route {{ $labels.route }} fail.
      description: Run "fleetgate status". The clusters' own errors count too.

  - alert: FleetgateRequestBudgetExhausted
    expr: max by (job, namespace, cluster) (fleetgate_cluster_budget_waiting_requests{job="fleetgate"}) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The gateway's requests to {{ $labels.cluster }} keep waiting for their turn.
      description: The cluster answers with 429, or --cluster-api-qps is too low for it.
