# The image of the GitHub action. Both bases must be of the same Debian release, since the binary links to its libc.
ARG BUILD_IMAGE=rust:1.95-slim-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin cellfence

# A base that has git and the CA certificates already needs no network.
FROM ${RUNTIME_IMAGE} AS runtime
RUN if ! command -v git || ! test -s /etc/ssl/certs/ca-certificates.crt; then \
        apt-get update \
        && apt-get install --yes --no-install-recommends ca-certificates git \
        && apt-get clean \
        && rm -rf /var/lib/apt/lists/*; \
    fi

FROM runtime
COPY --from=build /src/target/release/cellfence /usr/local/bin/cellfence
# No USER: GitHub mounts the workspace and the output files for root.
ENTRYPOINT ["/usr/local/bin/cellfence"]
