# Two images:
#   docker build --target service -t warpsmith .    the service, and the nodes of its Ray cluster
#   docker build -t warpsmith-sandbox .             for WARPSMITH_SANDBOX=docker

# Any base with apt and Python 3.11 or 3.12. One with nvcc adds CUDA C++ candidates to Triton's.
ARG SERVICE_BASE=debian:12-slim
# The host's Python and packages are mounted into the sandbox, so it needs a libc as new as theirs.
ARG BASE=debian:13-slim


FROM ${SERVICE_BASE} AS service

# Triton compiles its launchers against Python's headers. KubeRay's probes call wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        bubblewrap ca-certificates g++ libseccomp2 python3-dev python3-venv wget \
    && rm -rf /var/lib/apt/lists/*

# Apart from the source, so that a change to that does not download these gigabytes again.
ARG TORCH=torch==2.13.0
RUN python3 -m venv /opt/warpsmith && /opt/warpsmith/bin/pip install --no-cache-dir ${TORCH}

# ray[default] has the agent that KubeRay's probes ask.
COPY . /tmp/source
RUN /opt/warpsmith/bin/pip install --no-cache-dir "/tmp/source[service,models]" "ray[default]" \
    && rm -r /tmp/source \
    && useradd --uid 10001 --create-home warpsmith \
    && install -d -o warpsmith /var/lib/warpsmith

USER 10001
WORKDIR /home/warpsmith
ENV PATH=/opt/warpsmith/bin:$PATH WARPSMITH_HOME=/var/lib/warpsmith RAY_USAGE_STATS_ENABLED=0
EXPOSE 8080
CMD ["warpsmith", "service", "--host", "0.0.0.0", "--port", "8080"]


FROM ${BASE} AS sandbox

# The compilers, and the libraries that Python's own modules load.
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        g++ libbz2-1.0 libexpat1 libffi8 liblzma5 libsqlite3-0 libuuid1 openssl zlib1g \
    && rm -rf /var/lib/apt/lists/*
