# The image of the GitHub action. Both bases must be of the same Debian release, since the binary links to its libc.
ARG BUILD_IMAGE=rust:1.95-slim-trixie
ARG RUNTIME_IMAGE=debian:trixie-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package cellfence --bin cellfence

FROM ${RUNTIME_IMAGE}
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/target/release/cellfence /usr/local/bin/cellfence
# No USER: GitHub mounts the workspace and the output files for root.
ENTRYPOINT ["/usr/local/bin/cellfence"]
