apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 127.0.0.1
port: {{.Port}}
healthzPort: 0
authentication: {x509: {clientCAFile: "{{.CAFile}}"}}
tlsCertFile: "{{.CertFile}}"
tlsPrivateKeyFile: "{{.KeyFile}}"
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
volumePluginDir: /var/lib/kubelet/volume-plugins
resolvConf: ""
# It renews its Lease after a quarter of this time.
nodeLeaseDurationSeconds: 12
# It leaves the machine as it is, and evicts nothing because of the machine's state.
cgroupsPerQOS: false
enforceNodeAllocatable: []
makeIPTablesUtilChains: false
oomScoreAdj: 0
failSwapOn: false
localStorageCapacityIsolation: false
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
