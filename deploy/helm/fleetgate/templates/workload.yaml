{{- $replicated := gt (int .Values.replicaCount) 1 }}
{{- if and $replicated (not .Values.etcd.servers) }}{{ fail "replicaCount above 1 needs etcd.servers" }}{{ end }}
{{- $secrets := dict "etcd" .Values.etcd.tlsSecret "tls" .Values.tlsSecret "members" .Values.membersSecret "tokens" .Values.tokenSecret "authentication" .Values.authenticationSecret "encryption" .Values.encryptionSecret "metrics" (include "fleetgate.metricsSecret" .) }}
{{- $env := dict "HOME" "/home/fleetgate" "TMPDIR" "/home/fleetgate" }}
{{- $ownHome := false }}
{{- range .Values.extraVolumeMounts }}{{ if eq (clean .mountPath) "/home/fleetgate" }}{{ $ownHome = true }}{{ end }}{{ end }}
{{- range .Values.extraEnv }}{{ $_ := unset $env .name }}{{ end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ quote .Release.Namespace }}
  name: {{ include "fleetgate.name" . }}
  labels: {{ include "fleetgate.labels" . }}
  annotations: {{ toJson (.Values.serviceAccount).annotations }}
automountServiceAccountToken: {{ .Values.hub.enabled }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{ include "fleetgate.metadata" . }}
spec:
  replicas: {{ .Values.replicaCount }}
  {{- if .Values.etcd.servers }}
  strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  {{- else }}
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {{ include "fleetgate.labels" . }}
  template:
    metadata:
      labels: {{ include "fleetgate.labels" . }}
    spec:
      serviceAccountName: {{ include "fleetgate.name" . }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      securityContext:
        runAsNonRoot: true
        {{- with include "fleetgate.userID" . }}
        runAsUser: {{ . }}
        runAsGroup: {{ . }}
        # A new volume belongs to root. Only this makes it writable.
        fsGroup: {{ . }}
        {{- end }}
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {{ include "fleetgate.labels" . }}
      containers:
      - name: gateway
        image: {{ quote .Values.image }}
        args:
        - serve
        - --bind-address=0.0.0.0
        - --secure-port=8443
        - --advertise-address=$(POD_IP)
        - {{ include "fleetgate.address" . | printf "--external-hostname=%s" | quote }}
        # The volume's own root belongs to root, and the data folder must be the gateway's.
        - --data-dir=/var/lib/fleetgate/data
        {{- with .Values.etcd }}
        {{- if .servers }}
        - --etcd-servers={{ join "," .servers }}
        # Time for the Service to stop sending new connections here.
        - --shutdown-delay-duration=5s
        {{- end }}
        {{- if .prefix }}
        - --etcd-prefix={{ .prefix }}
        {{- end }}
        {{- if .tlsSecret }}
        - --etcd-cafile=/etc/fleetgate/etcd/ca.crt
        - --etcd-certfile=/etc/fleetgate/etcd/tls.crt
        - --etcd-keyfile=/etc/fleetgate/etcd/tls.key
        {{- end }}
        {{- end }}
        {{- with .Values.history }}
        {{- range $flag, $value := dict "record" .span "record-bytes" .bytes "record-types" (join "," .types) "history-url" .url }}
        {{- if not (has (toString $value) (list "" "<nil>")) }}
        - {{ printf "--%s=%v" $flag $value | quote }}
        {{- end }}
        {{- end }}
        {{- end }}
        {{- if $secrets.tls }}
        - --tls-cert-file=/etc/fleetgate/tls/tls.crt
        - --tls-private-key-file=/etc/fleetgate/tls/tls.key
        {{- end }}
        {{- if $secrets.members }}
        - --members=/etc/fleetgate/members/kubeconfig
        {{- end }}
        {{- if $secrets.tokens }}
        - --token-auth-file=/etc/fleetgate/tokens/tokens.csv
        {{- end }}
        {{- if $secrets.authentication }}
        - --authentication-config=/etc/fleetgate/authentication/authentication.yaml
        {{- end }}
        {{- if $secrets.metrics }}
        - --metrics-token-file=/etc/fleetgate/metrics/token
        - --tls-sni-cert-key=/etc/fleetgate/metrics/tls.crt,/etc/fleetgate/metrics/tls.key:{{ include "fleetgate.metricsServerName" . }}
        {{- end }}
        {{- with .Values.adminGroups }}
        - {{ join "," . | printf "--admin-groups=%s" | quote }}
        {{- end }}
        {{- if $secrets.encryption }}
        - --encryption-provider-config=/etc/fleetgate/encryption/encryption.yaml
        {{- end }}
        {{- with .Values.hub }}
        {{- if .enabled }}
        - --kubeconfig=/etc/fleetgate/hub/kubeconfig
        {{- end }}
        {{- if .inventories }}
        - --inventory={{ join "," .inventories }}
        - --kubevela-namespace={{ .kubevelaNamespace }}
        - --argocd-namespace={{ .argocdNamespace }}
        - --capi-namespace={{ .capiNamespace }}
        - --clusterprofile-namespace={{ .clusterprofileNamespace }}
        - --ocm-service-account={{ .ocmServiceAccount }}
        {{- end }}
        {{- end }}
        {{- range .Values.extraArgs }}
        - {{ quote . }}
        {{- end }}
        env:
        - name: POD_IP
          valueFrom:
            fieldRef: {fieldPath: status.podIP}
        {{- with (.Values.history).passwordSecret }}
        - name: PGPASSWORD
          valueFrom:
            secretKeyRef: {name: {{ quote . }}, key: password}
        {{- end }}
        {{- range $name, $value := $env }}
        - {name: {{ $name }}, value: {{ $value }}}
        {{- end }}
        {{- range .Values.extraEnv }}
        - {{ toJson . }}
        {{- end }}
        ports:
        - {name: https, containerPort: 8443}
        startupProbe:
          httpGet: {scheme: HTTPS, port: https, path: /livez/ping}
          periodSeconds: 2
          failureThreshold: 60
        # An outage of etcd is no reason to restart, and lose the cache.
        livenessProbe:
          httpGet: {scheme: HTTPS, port: https, path: "/livez?exclude=etcd"}
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {scheme: HTTPS, port: https, path: /readyz}
          periodSeconds: 2
          timeoutSeconds: 5
        resources: {{ toJson .Values.resources }}
        securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
        volumeMounts:
        - {name: data, mountPath: /var/lib/fleetgate}
        {{- if not $ownHome }}
        - {name: plugin-home, mountPath: /home/fleetgate}
        {{- end }}
        {{- range $name, $secret := $secrets }}
        {{- if $secret }}
        - {name: {{ $name }}, mountPath: /etc/fleetgate/{{ $name }}, readOnly: true}
        {{- end }}
        {{- end }}
        {{- if .Values.hub.enabled }}
        - {name: hub, mountPath: /etc/fleetgate/hub, readOnly: true}
        {{- end }}
        {{- range .Values.extraVolumeMounts }}
        - {{ toJson . }}
        {{- end }}
      volumes:
      # Credential plugins cache tokens in their home, and those must not reach the lasting volume.
      - {name: plugin-home, emptyDir: {}}
      {{- if .Values.etcd.servers }}
      - {name: data, emptyDir: {}}
      {{- else }}
      - {name: data, persistentVolumeClaim: {claimName: {{ include "fleetgate.name" . }}}}
      {{- end }}
      {{- range $name, $secret := $secrets }}
      {{- if $secret }}
      - {name: {{ $name }}, secret: {secretName: {{ quote $secret }}}}
      {{- end }}
      {{- end }}
      {{- if .Values.hub.enabled }}
      - {name: hub, configMap: {name: {{ include "fleetgate.name" . }}}}
      {{- end }}
      {{- range .Values.extraVolumes }}
      - {{ toJson . }}
      {{- end }}
{{- if $replicated }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{ include "fleetgate.metadata" . }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{ include "fleetgate.labels" . }}
{{- end }}
{{- if not .Values.etcd.servers }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  namespace: {{ quote .Release.Namespace }}
  name: {{ include "fleetgate.name" . }}
  labels: {{ include "fleetgate.labels" . }}
  # It holds the registry and the authority that every agent trusts.
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.persistence.size }}}
{{- end }}
