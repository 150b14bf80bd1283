# The image of the device plugin and the installer. From the repository's root:
#   podman build -f packaging/image/Dockerfile -t registry.example/gpugate-device-plugin:0.1.0 .
ARG BUILDER=rust:1-bookworm
ARG BASE=debian:bookworm-slim

FROM $BUILDER AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p gpugate-device-plugin -p sysfsd -p cused -p gpugate-runtime \
    && packaging/image/install-files target/release /image

FROM $BASE
COPY --from=build /image/ /
ENTRYPOINT ["/usr/bin/gpugate-device-plugin"]
