# The device plugin's image. From the repository's root:
#   podman build -f packaging/image/Dockerfile -t registry.example/gpugate-device-plugin:0.1.0 .
ARG BUILDER=rust:1-bookworm
ARG BASE=debian:bookworm-slim

FROM $BUILDER AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p gpugate-device-plugin

FROM $BASE
COPY --from=build /source/target/release/gpugate-device-plugin /usr/bin/
ENTRYPOINT ["/usr/bin/gpugate-device-plugin"]
