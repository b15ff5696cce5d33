# The key of the samples beside this file. It protects nothing else.
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: [secrets]
  providers:
  - aesgcm: {keys: [{name: sample, secret: dGhyb3dhd2F5LWtleS1mb3ItdGhlLXNhbXBsZXMtMDE=}]}
  - identity: {}
