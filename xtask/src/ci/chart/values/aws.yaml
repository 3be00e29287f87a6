# Other ports, the user's own Redis, and the gateway's own deadline.
route: { controller: aws, parentRefs: [{ name: public }] }
redis: { enabled: false }
secret: { env: { NEAP_ENGINE__URL: REDIS_URL } }
settings:
  listeners: [{ address: "0.0.0.0:8080" }]
  api: { address: "0.0.0.0:9090" }
  drain: { deadline: null }
