# FEATURES selects the controllers that are compiled in. See docs/installing.md.
# Only the HyperNode controller: --build-arg FEATURES=hypernode
# The drop-in for Volcano's chart: --build-arg FEATURES=volcano
ARG BUILD_IMAGE=rust:1.95.0-slim-bookworm
ARG RUNTIME_IMAGE=debian:12.11-slim

FROM ${BUILD_IMAGE} AS build
ARG FEATURES=default
ARG PROFILE=release
WORKDIR /src
COPY . .
RUN cargo install --locked --path controller-manager --root /out --profile "${PROFILE}" \
    --no-default-features --features "${FEATURES}"

FROM ${RUNTIME_IMAGE}
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bin/controller-manager /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/controller-manager"]
