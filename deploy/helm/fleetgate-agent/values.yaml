# The gateway's image.
image: fleetgate
imagePullSecrets: []

# The gateway's URL, and a token from "fleetgate cluster invite NAME -o token". Both are required.
gateway: ""
token: ""
# An http, https or socks5 proxy on the way to the gateway.
proxyURL: ""

# The agents share one identity.
replicaCount: 2
resources:
  requests: {cpu: 20m, memory: 64Mi}
nodeSelector: {}
tolerations: []
