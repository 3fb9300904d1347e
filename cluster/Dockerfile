# One image for every node: docker build --file cluster/Dockerfile --tag IMAGE .
# PyTorch's wheels include CUDA, so a host needs only NVIDIA's driver and container toolkit.
FROM python:3.14-slim

# libavcodec-extra has the AMR encoders, and g++ is for torch.compile and Triton. Ray's launcher
# needs ssh and rsync, and KubeRay's probes may use wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        espeak-ng ffmpeg g++ libavcodec-extra openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/triveni
COPY . .
# The head's autoscaler launches instances with boto3 and google-api-python-client. Listing
# aiobotocore first avoids long backtracking by pip to find a compatible boto3.
RUN pip install --no-cache-dir --editable '.[s3,gs,serve]' 'ray==2.61.0' \
    aiobotocore boto3 google-api-python-client

# Without RAY_USAGE_STATS_REPORT_URL, a head still sends one report that usage statistics are off.
# RAY_JOB_STOP_WAIT_TIME_S defaults to 3 s, which is too short to save a checkpoint.
# GKE mounts the NVIDIA driver in /usr/local/nvidia.
ENV RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled \
    RAY_JOB_STOP_WAIT_TIME_S=120 \
    HF_HUB_DISABLE_TELEMETRY=1 \
    HF_TOKEN_PATH=/etc/huggingface/token \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64
