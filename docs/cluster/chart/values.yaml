image:
  # No image is published. Build the Dockerfile beside this chart, and push it.
  repository: registry.example.com/neap-gateway
  # The chart's appVersion, if this is empty.
  tag: ""
  pullSecrets: []

replicas: 3
# For the load balancer to take a new pod in before the next one drains.
minReadySeconds: 10

# This becomes neap.toml, so it takes every key of the gateway. The ports, the probes, the route's
# paths and the timeouts follow from it.
settings:
  log_format: json
  listeners:
    - address: 0.0.0.0:8000
      # The load balancer's addresses, for X-Forwarded-For. Narrow it to your pod network.
      trusted_proxies: [10.0.0.0/8]
  api:
    # Probes, Prometheus and the backend come from outside the container.
    address: 0.0.0.0:9000
  engine:
    kind: redis
  clients:
    allowed_origins: [https://example.com]
    # Above drain.rate. It paces the wave after a crash.
    max_connect_rate: 2000
  channels:
    default:
      allow_subscribe_for_client: true
  drain:
    # For the load balancer to notice. It does the work of a preStop sleep.
    announce: 10s
    rate: 750
    # Enough for 47,250 connections. Kubernetes and the load balancer wait 10 s longer.
    deadline: 80s

# A Secret that you make. The chart only refers to it.
secret:
  name: neap
  # Each variable of the gateway, and the Secret's key for it. Remove one with null.
  env:
    NEAP_API__KEY: API_KEY
    NEAP_AUTH__HMAC_SECRET: HMAC_SECRET

# An HTTPRoute for the clients, if parentRefs names a Gateway.
route:
  parentRefs: []
  hostnames: []
  # What runs that Gateway: envoy, gke, aws or other. Each of the first three gets its own policies.
  controller: other

# The clients' Service. To do without a Gateway, make it a LoadBalancer.
service:
  type: ClusterIP
  annotations: {}

serviceMonitor:
  enabled: false
  # Those by which your Prometheus selects its monitors.
  labels: {}
  # More fields for its endpoint, such as interval or tlsConfig.
  endpoint: {}

resources:
  # The gateway runs a loop for each requested core, unless settings.threads is set.
  requests: { cpu: "2", memory: 2Gi }
  # Above clients.max_total_queue.
  limits: { memory: 2Gi }

# For files that the settings name, such as certificates.
volumes: []
volumeMounts: []

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}

# One Redis, without failover. Clients outlast its restart, and are told that history was lost.
redis:
  enabled: true
  image: redis:7
  # The Secret's key. The password goes into a URL as it is, so use only letters and digits.
  passwordKey: REDIS_PASSWORD
  config: |
    maxmemory 1gb
    # An evicted presence would stay wrong until its members leave.
    maxmemory-policy noeviction
    # The gateway counts every restart of Redis as a loss of history, so a file would not keep it.
    save ""
  resources:
    requests: { cpu: "1", memory: 1536Mi }
    # Above maxmemory.
    limits: { memory: 1536Mi }
