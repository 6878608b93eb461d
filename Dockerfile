FROM python:3.13-slim AS build
ENV HF_HOME=/opt/models HF_HUB_DISABLE_TELEMETRY=1
WORKDIR /opt/source
COPY pyproject.toml README.md LICENSE ./
COPY governed_memory governed_memory
COPY adapters adapters
RUN python -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir ".[fastapi,postgres,tracing,vault]"
# Loading the embedding model downloads it, so that the image needs no network.
RUN /opt/venv/bin/python -I -c "from governed_memory.index.models import OnnxMiniLM; OnnxMiniLM().encode(['hello'])" \
    && chmod -R a+rX /opt/models

FROM python:3.13-slim
RUN useradd --uid 10001 --create-home memory && install -d -o memory -m 700 /data /state
COPY --from=build /opt/venv /opt/venv
COPY --from=build /opt/models /opt/models
# /state has the erasure log and the keys kept for backups, which must outlive /data.
ENV PATH=/opt/venv/bin:$PATH HF_HOME=/opt/models HF_HUB_OFFLINE=1 PYTHONUNBUFFERED=1 \
    GOVERNED_MEMORY_LOCATION=/data/memory XDG_DATA_HOME=/state
USER 10001
WORKDIR /data
VOLUME ["/data", "/state"]
EXPOSE 8000
HEALTHCHECK --start-period=60s --timeout=10s \
    CMD ["python", "-c", "import urllib.request as u; u.build_opener(u.ProxyHandler({})).open('http://127.0.0.1:8000/readyz')"]
ENTRYPOINT ["governed-memory"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8000"]
