# Stands in for the Rust image where there is no registry. scripts/rehearse-containers mounts /host.
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${RUNTIME_IMAGE} AS toolchain
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates curl gcc libc6-dev unzip
RUN cp -a /host/rust/bin /host/rust/lib /usr/local/

FROM ${RUNTIME_IMAGE} AS downloads
ENV TF_CLI_CONFIG_FILE=/offline/terraformrc
RUN cp -RL /host/offline /offline

# The machine's crates, at the path that its build knows them by, and that build: cargo redoes only what differs.
FROM downloads AS warm
ARG CARGO_HOME
ENV CARGO_HOME=${CARGO_HOME} CARGO_NET_OFFLINE=true
RUN mkdir -p "$CARGO_HOME/registry" /src/target \
    && cp -a /host/crates/cache /host/crates/index "$CARGO_HOME/registry" \
    && cp -a /host/release /src/target/release
