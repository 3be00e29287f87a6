# One node without Redis, which admits anybody.
route: { controller: gke, parentRefs: [{ name: public }] }
replicas: 1
redis: { enabled: false }
secret: { env: { NEAP_AUTH__HMAC_SECRET: null } }
settings:
  engine: { kind: memory }
  auth: { allow_anonymous: true }
