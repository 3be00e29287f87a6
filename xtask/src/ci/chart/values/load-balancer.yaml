# No Gateway, and listeners that the kubelet cannot probe.
service: { type: LoadBalancer, annotations: { example.com/proxy-protocol: "*" } }
settings:
  listeners:
    - { address: "0.0.0.0:8000", proxy_protocol: true }
    - { address: "0.0.0.0:8001", proxy_protocol: true, transport: tcp }
