# From the repository's root:
#   docker build -f docker/Dockerfile --target cuda -t bnode:cuda .
#   docker build -f docker/Dockerfile --target cpu -t bnode:cpu .
ARG EXTRAS=postgres,s3,ray

# PyPI's torch brings CUDA, cuDNN and NVRTC with it. The container's runtime adds the driver.
FROM python:3.11-slim AS cuda-packages
ARG EXTRAS
RUN python -m venv /opt/bnode
COPY . /source
RUN /opt/bnode/bin/pip install --no-cache-dir "/source[${EXTRAS}]"

# PyPI has no torch for x86 Linux without CUDA's gigabytes, and conda-forge has.
FROM mambaorg/micromamba:2 AS cpu-packages
ARG EXTRAS
USER root
RUN micromamba create --yes --prefix /opt/bnode --channel conda-forge \
    python=3.11 pip "pytorch-cpu>=2.10" "torchvision=*=cpu*"
COPY . /source
RUN /opt/bnode/bin/pip install --no-cache-dir "/source[${EXTRAS}]"

FROM python:3.11-slim AS runtime
RUN useradd --uid 10001 --create-home bnode && install -d -o bnode -g bnode -m 700 /var/lib/bnode
ENV PATH=/opt/bnode/bin:$PATH BNODE_HOME=/var/lib/bnode
USER 10001
WORKDIR /home/bnode
VOLUME /var/lib/bnode
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=10s --start-period=60s CMD ["python", "-c", \
    "import httpx; httpx.get('http://127.0.0.1:8000/healthz', trust_env=False).raise_for_status()"]
CMD ["bnode", "serve", "--host", "0.0.0.0"]

FROM runtime AS cpu
COPY --from=cpu-packages /opt/bnode /opt/bnode

FROM runtime AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=cuda-packages /opt/bnode /opt/bnode
