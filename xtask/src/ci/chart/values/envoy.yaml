# Every optional value, and settings of each shape that TOML has.
image: { repository: example.com/neap, tag: "1.0", pullSecrets: [{ name: registry }] }
route:
  controller: envoy
  parentRefs: [{ name: public, namespace: gateways, sectionName: https }]
  hostnames: [chat.example.com]
serviceMonitor: { enabled: true, labels: { release: prometheus }, endpoint: { interval: 15s } }
volumes: [{ name: keys, secret: { secretName: keys } }]
volumeMounts: [{ name: keys, mountPath: /etc/keys, readOnly: true }]
podAnnotations: { example.com/team: chat }
nodeSelector: { kubernetes.io/os: linux }
tolerations: [{ key: chat, operator: Exists }]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{ matchExpressions: [{ key: chat, operator: Exists }] }]
settings:
  threads: 1
  clients: { path_prefix: /chat/, ping_interval: 1m, allowed_origins: [], max_connect_rate: 1000000 }
  drain: { deadline: 2m 30s 500ms }
  channels:
    namespaces:
      rooms.v2: { presence: true, channel_regex: '^[\w<&"]+$' }
      plain: {}
