# The image of the driver and of every node. From the repository's root: docker build -f ops/Dockerfile -t aerobust .
# PyTorch's wheels bring their own CUDA libraries, so the host needs only the NVIDIA driver and container toolkit.
FROM python:3.12-slim-bookworm

# torch.compile needs a compiler, mmdet's OpenCV the two libraries, KubeRay wget, and Ray's cluster launcher rsync.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ libgl1 libglib2.0-0 rsync wget \
    && rm -rf /var/lib/apt/lists/*

# Only these are copied, so that no data, result or secret lying in the checkout enters the image.
WORKDIR /opt/aerobust
COPY pyproject.toml README.md ./
COPY harness harness
COPY trainables trainables
COPY detection detection
COPY search_spaces search_spaces
RUN pip install --no-cache-dir '.[detection,cluster]' boto3 && useradd --create-home --uid 1000 aerobust

ENV RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    MLFLOW_DISABLE_TELEMETRY=true \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
WORKDIR /home/aerobust
CMD ["python", "-m", "harness.sweep", "--help"]
