# From the repository's root: docker build -f docs/cluster/Dockerfile -t neap-gateway:0.1.0 .

FROM rust:1.95-bookworm AS build
# Kafka's client library is built with CMake.
RUN apt-get update && apt-get install --yes --no-install-recommends cmake libssl-dev libzstd-dev zlib1g-dev
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked -p neap-gateway --features queues \
    && cp target/release/neap-gateway /usr/local/bin/

FROM debian:bookworm-slim
# The roots are for HTTPS to the backend and the key server, and for TLS to Redis and the queues.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libssl3 libzstd1 zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 10001 -g 10001 -m 700 /var/lib/neap
COPY --from=build /usr/local/bin/neap-gateway /usr/local/bin/
USER 10001:10001
ENV NEAP_DATA_DIR=/var/lib/neap
EXPOSE 8000 9000
# No shell comes between, so SIGTERM reaches the gateway and drains it.
ENTRYPOINT ["neap-gateway"]
CMD ["serve", "--config", "/etc/neap/neap.toml"]
