apiVersion: v2
name: fleetgate
description: Makes any number of Kubernetes clusters look like one
version: 0.1.0
kubeVersion: ">=1.25.0-0"
