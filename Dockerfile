# A call node, or the speech pool, for CPUs. See docs/scaling.md.
FROM mambaorg/micromamba:2
USER root

# PyPI's torch would bring several gigabytes of CUDA.
RUN micromamba create --yes --prefix /opt/offhook --channel conda-forge \
        python=3.11 pip pytorch-cpu=2.13 \
    && micromamba clean --all --force-pkgs-dirs --yes
# For --nodes and --workers.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends haproxy \
    && rm -r /var/lib/apt/lists/*
ENV PATH=/opt/offhook/bin:$PATH

WORKDIR /app
COPY . .
RUN pip install --no-cache-dir '.[ray,otel]' && rm -r build offhook offhook.egg-info

RUN useradd --create-home --uid 10001 offhook && install -d -o offhook /home/offhook/.cache
USER 10001
# Uploaded voices go into the volume too, so that they outlast the container.
ENV HOME=/home/offhook OFFHOOK_HOST=0.0.0.0 OFFHOOK_VOICE_DIR=/home/offhook/.cache/voices
# The models download here.
VOLUME /home/offhook/.cache
EXPOSE 8000
ENTRYPOINT []
CMD ["offhook", "serve"]
