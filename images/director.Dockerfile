# The director. Build it from the top of the checkout: docker build --file images/director.Dockerfile .
# Both bases must be of the same Debian release, since the binary links to its libc.
ARG BUILD_IMAGE=rust:1.95-slim-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin cellfence-director

FROM ${RUNTIME_IMAGE}
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/cellfence-director /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/cellfence-director"]
