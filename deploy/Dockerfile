# From the repository's root: docker build -f deploy/Dockerfile -t handoff-workbench .
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/handoff \
 && /opt/handoff/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source[postgres,otel]"

FROM python:3.11-slim
RUN useradd --uid 10001 --user-group --no-create-home handoff \
 && install -d -o handoff -g handoff -m 700 /var/lib/handoff
COPY --from=build /opt/handoff /opt/handoff
ENV PATH=/opt/handoff/bin:$PATH \
    HANDOFF_HOME=/var/lib/handoff \
    HANDOFF_LISTEN=0.0.0.0 \
    HANDOFF_METRICS_PORT=9400
USER 10001:10001
EXPOSE 8400 9400
# Some proxies drop an unhealthy container, and revocations must work without Temporal or a worker.
HEALTHCHECK --start-period=30s \
  CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:9400/readyz?exclude=temporal&exclude=worker', timeout=5)"]
ENTRYPOINT ["handoff"]
CMD ["api"]
