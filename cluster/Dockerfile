# From the repository's root: docker build -f cluster/Dockerfile -t ktray:0.1.0 .
# One image runs head and workers, `ktray serve` and `ktray export`.
# PyTorch's wheel brings CUDA 13, so a GPU node needs only NVIDIA's driver, 580 or later.
# Another BASE must be Debian-like, with Python and its headers.
ARG BASE=python:3.11-slim-bookworm
FROM ${BASE}

# Triton compiles its launcher with gcc, and LightGBM needs libgomp. KubeRay's probes use wget;
# `ray up` uses ssh and rsync.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        gcc libc6-dev libgomp1 openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY . /opt/ktray
# boto3 is for the autoscaler of vm-cluster.yaml.
RUN pip install --no-cache-dir --constraint /opt/ktray/constraints.txt \
    "/opt/ktray[gpu,onnx,serve]" boto3

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
# `ray up` mounts its token in ~/.ray, a folder that Docker would create for root. It reads HOME
# from the image's settings, and takes /root if it is not there.
RUN mkdir .ray
ENV HOME=/home/ray

# GKE mounts the driver here and tells no one. NVIDIA_VISIBLE_DEVICES stays unset: on Kubernetes,
# `all` would give a pod that asked for no GPU every GPU of its node.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

# Ray would give a stopped job three seconds, too few to write its exports.
ENV NUMBA_CACHE_DIR=/home/ray/.cache/numba \
    RAY_JOB_STOP_WAIT_TIME_S=60 \
    RAY_USAGE_STATS_ENABLED=0
CMD ["ktray", "--help"]
