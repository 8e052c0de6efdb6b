# docker build -f deploy/Dockerfile -t infrabench .
# BASE may be any Debian or Ubuntu image whose python3 is 3.11 or later. Its torch is reused.
ARG BASE=pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime
FROM ${BASE}

# Triton builds its launcher with gcc. Without it the torch path is measured.
RUN apt-get update \
 && apt-get install -y --no-install-recommends fio perftest ibverbs-providers gcc libc6-dev \
 && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE /src/
COPY infrabench /src/infrabench
RUN python3 -m pip install --no-cache-dir /src && rm -rf /src

ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
CMD ["infrabench", "certify"]
