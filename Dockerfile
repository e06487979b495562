# docs/install.md says how to build and run this image.

# For several GPUs, name a Debian or Ubuntu image that has NCCL, with glibc 2.36 or later.
ARG BASE=debian:bookworm-slim

FROM golang:1.26-bookworm AS build
WORKDIR /source
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=
RUN make build VERSION="$VERSION"

FROM $BASE
# Certificates are for the model hub, Python for a project's rewards and tools, and bubblewrap for an agent's code.
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap ca-certificates python3 python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 1000 -g 1000 /project
COPY --from=build /source/bin/lockstep /usr/local/bin/
# With HOME here, downloaded models stay in the folder that is mounted. NVIDIA's runtime adds the host's driver.
ENV HOME=/project NVIDIA_DRIVER_CAPABILITIES=compute,utility
WORKDIR /project
USER 1000:1000
ENTRYPOINT ["lockstep"]
