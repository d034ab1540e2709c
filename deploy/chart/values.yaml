# These five have no default. See docs/how-to/containers.md.
image: "" # built from deploy/Dockerfile, with its tag
publicUrl: "" # such as https://handoffs.example.com
temporalAddress: "" # such as temporal-frontend.temporal:7233
secret: "" # a Secret of variables, with HANDOFF_DATABASE_URL and HANDOFF_PAYLOAD_KEYS
keysSecret: "" # a Secret of the files in service/keys/, from `handoff init`

# Any other variable, such as HANDOFF_TEMPORAL_NAMESPACE, or HANDOFF_TRUSTED_PROXIES for your ingress.
env: {}
# A Secret that is mounted at /etc/handoff, such as Temporal's certificates.
filesSecret: ""
imagePullSecrets: []

api:
  replicas: 2
  resources: { requests: { cpu: 500m, memory: 384Mi }, limits: { memory: 1Gi } }
worker:
  replicas: 2
  resources: { requests: { cpu: 500m, memory: 384Mi }, limits: { memory: 1Gi } }

ingress:
  enabled: false
  className: ""
  annotations: {}
  tlsSecret: ""

# A PodMonitor and the alert rules, for the Prometheus operator.
prometheusOperator: false
# Their labels. kube-prometheus-stack selects only those with the name of its own Helm release.
prometheusLabels:
  release: kube-prometheus-stack
