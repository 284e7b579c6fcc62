# From the repository's root:
#   docker build -f docker/Dockerfile --target cpu -t gradwire:cpu .
#   docker build -f docker/Dockerfile --target cuda -t gradwire:cuda .

# Any glibc image with Python 3.11 and venv. CUDA comes in wheels, and the driver from the host.
ARG BASE_IMAGE=python:3.11-slim


FROM ${BASE_IMAGE} AS build-cpu
# Further extras, between commas. A Ray cluster's image needs `ray`.
ARG EXTRAS=""
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ONLY_BINARY=:all:
RUN python3 -m venv /opt/gradwire
COPY . /src
RUN /opt/gradwire/bin/pip install --constraint /src/docker/constraints.txt "/src${EXTRAS:+[$EXTRAS]}"


FROM build-cpu AS build-cuda
RUN /opt/gradwire/bin/pip install --constraint /src/docker/constraints.txt "/src[cuda13]"


FROM ${BASE_IMAGE} AS runtime
LABEL org.opencontainers.image.title="Gradwire" \
      org.opencontainers.image.description="Tensor ops and their derivatives over HTTP" \
      org.opencontainers.image.licenses="Apache-2.0"
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp gradwire \
    && install -d -o 10001 -g 10001 /var/lib/gradwire
# A new volume there takes that owner, and can be the --store-dir.
# All else is written under /tmp, so the root can be read-only and the user can be anyone.
ENV PATH=/opt/gradwire/bin:/usr/local/bin:/usr/bin:/bin \
    HOME=/tmp \
    XDG_CACHE_HOME=/tmp/cache \
    PYTHONDONTWRITEBYTECODE=1 \
    GRADWIRE_HOST=0.0.0.0
COPY docker/healthcheck.py /opt/healthcheck.py
# A number, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
WORKDIR /tmp
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=10s --start-period=30s CMD ["python", "/opt/healthcheck.py"]
ENTRYPOINT ["gradwire"]
CMD ["serve"]


FROM runtime AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    CUPY_CACHE_DIR=/tmp/cache/cupy \
    CUDA_CACHE_PATH=/tmp/cache/cuda
COPY --from=build-cuda /opt/gradwire /opt/gradwire


# Last, so that it is what a build with no --target makes.
FROM runtime AS cpu
COPY --from=build-cpu /opt/gradwire /opt/gradwire
