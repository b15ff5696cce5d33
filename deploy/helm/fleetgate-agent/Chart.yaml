apiVersion: v2
name: fleetgate-agent
description: Connects a cluster that Fleetgate cannot dial
version: 0.1.0
kubeVersion: ">=1.25.0-0"
