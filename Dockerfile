# The image for WARPSMITH_SANDBOX=docker: docker build -t warpsmith-sandbox .
# The host's Python and packages are mounted into it, so BASE needs a libc as new as the host's.
ARG BASE=debian:13-slim
FROM ${BASE}

# The compilers, and the libraries that Python's own modules load.
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        g++ libbz2-1.0 libexpat1 libffi8 liblzma5 libsqlite3-0 libuuid1 openssl zlib1g \
    && rm -rf /var/lib/apt/lists/*
