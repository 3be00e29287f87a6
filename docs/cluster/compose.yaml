name: neap

x-descriptors: &descriptors
  nofile: { soft: 131072, hard: 131072 }

# Three services and not three replicas, which Compose cannot be told to replace one at a time.
x-gateway: &gateway
  image: neap-gateway:0.1.0
  pull_policy: never
  restart: unless-stopped
  # Longer than drain.deadline. The default of 10 s would cut the drain short.
  stop_grace_period: 90s
  ulimits: *descriptors
  environment:
    NEAP_API__KEY: ${API_KEY:?put it in .env}
    NEAP_AUTH__HMAC_SECRET: ${HMAC_SECRET:?put it in .env}
    NEAP_ENGINE__URL: redis://:${REDIS_PASSWORD:?put it in .env}@redis:6379
    NEAP_LISTENERS__0__PROXY_PROTOCOL: "true"
  volumes:
    - ./neap.toml:/etc/neap/neap.toml:ro
  healthcheck:
    test: [CMD, neap-gateway, status, --config, /etc/neap/neap.toml]
    interval: 5s
  depends_on:
    redis: { condition: service_healthy }

services:
  gateway-1: { <<: *gateway, hostname: gateway-1 }
  gateway-2: { <<: *gateway, hostname: gateway-2 }
  gateway-3: { <<: *gateway, hostname: gateway-3 }

  haproxy:
    image: haproxy:3.2
    restart: unless-stopped
    ulimits: *descriptors
    ports:
      - "8000:8000"
      - "127.0.0.1:9000:9000"
    volumes:
      - ./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro

  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, /etc/redis/redis.conf, --requirepass, "${REDIS_PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    volumes:
      - ./redis.conf:/etc/redis/redis.conf:ro
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s
