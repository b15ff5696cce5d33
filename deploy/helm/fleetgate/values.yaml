# Build it with the Dockerfile, and push it where your nodes can pull it.
image: fleetgate
imagePullSecrets: []

# The user and group that the gateway runs as, and that own its volume. "none" leaves them to the cluster.
# "auto" is none on OpenShift, and 65532 elsewhere. Keep it once the volume has data.
userID: auto

# More than one needs etcd.servers.
replicaCount: 1

# Without servers, the embedded etcd keeps its data in the volume below.
etcd:
  servers: []
  prefix: ""
  # A Secret with ca.crt, tls.crt and tls.key.
  tlsSecret: ""
# The volume holds the embedded etcd, and the history and the checkpoint of the cache as far as they fit.
persistence:
  size: 2Gi
  storageClass: ""

# The record of changes. An empty value leaves the default of the flag.
history:
  # --record, such as 30d. "0" records nothing.
  span: ""
  # --record-bytes. The history takes at most half of the volume's free room.
  bytes: ""
  # --record-types, such as [pods].
  types: []
  # A PostgreSQL database, as postgres://USER@HOST/DATABASE. Without it, a gateway with etcd.servers loses its history with its pod.
  url: ""
  # A Secret with the key "password".
  passwordSecret: ""

# The host, or host:port, by which clients and agents reach the gateway. The default is the Service's.
externalHostname: ""
# A Secret with tls.crt and tls.key. Without it, the gateway's own authority issues the certificate.
tlsSecret: ""
service:
  type: ClusterIP
  port: 8443
  annotations: {}
  # ClientIP or None. The default is ClientIP for several replicas, but None for a LoadBalancer, since AWS allows no other.
  sessionAffinity: ""

# Each of these leads externalHostname to the gateway, on port 443 unless that names another. TLS must be passed through.
ingress:
  enabled: false
  className: ""
  # Added to those that ask ingress-nginx, HAProxy and OpenShift for passthrough.
  annotations: {}
tlsRoute:
  enabled: false
  # Gateways that have a TLS listener in the mode Passthrough.
  parentRefs: []

# These two are for the Prometheus operator. Give them the labels that your Prometheus selects.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
  # A Secret with token, and with tls.crt and tls.key for the name fleetgate-metrics. Without it, the chart makes one.
  secret: ""
# The alerts of alerts.yaml. They need serviceMonitor.enabled.
prometheusRule:
  enabled: false
  labels: {}

# Each names a Secret with one key: "kubeconfig", "tokens.csv", "authentication.yaml" and "encryption.yaml".
membersSecret: ""
tokenSecret: ""
authenticationSecret: ""
encryptionSecret: ""

# Groups whose callers administer the gateway, beside system:masters.
adminGroups: []

# Makes the cluster that the gateway runs in its hub. Otherwise the gateway has no rights there.
hub:
  enabled: false
  # Where the Secrets of Clusters are. The default is the release's namespace.
  secretNamespaces: []
  # Any of local, kubevela, ocm, argocd, capi and clusterprofile. Each adds the rights that it needs.
  inventories: []
  kubevelaNamespace: vela-system
  argocdNamespace: argocd
  # Empty means all namespaces.
  capiNamespace: ""
  clusterprofileNamespace: ""
  ocmServiceAccount: cluster-gateway
  # Lets the gateway act as its callers in the hub, for proxying/karmada/proxy. The inventory "local" implies it.
  impersonate: false

# Registers the gateway with the hub's aggregator. It needs hub.enabled.
apiService:
  enabled: false
  groups: [cluster.karmada.io, search.karmada.io]
  # The issuer of tlsSecret, in PEM. The certificate must cover SERVICE.NAMESPACE.svc.
  caBundle: ""
  insecureSkipTLSVerify: false

serviceAccount:
  # Such as the cloud identity that credential plugins use.
  annotations: {}

extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
resources:
  requests: {cpu: 100m, memory: 256Mi}
nodeSelector: {}
tolerations: []
