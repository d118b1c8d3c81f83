# From the repository's root: docker build -f cluster/Dockerfile -t ktray:0.1.0 .
# One image serves head and workers. PyTorch's wheel brings CUDA; a node needs only the driver.
FROM python:3.11-slim-bookworm

# Triton compiles its launcher with gcc. KubeRay's probes use wget; `ray up` uses ssh and rsync.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        gcc libc6-dev openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY . /opt/ktray
# boto3 is for the autoscaler of vm-cluster.yaml.
RUN pip install --no-cache-dir --constraint /opt/ktray/constraints.txt "/opt/ktray[gpu]" boto3

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
ENV NUMBA_CACHE_DIR=/home/ray/.cache/numba \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_USAGE_STATS_ENABLED=0
CMD ["ktray", "--help"]
