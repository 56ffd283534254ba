# From the repository's root: docker build -f deploy/Dockerfile -t orchestrator .
#
# Add your graphs in an image of your own:
#   FROM orchestrator
#   COPY . /app
#
# The HTTP API needs no graphs. Its command is `serve --host 0.0.0.0`, and it refuses every caller from outside
# the container until there is a key. Make one with the command `keys create NAME --role admin`.

FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY orchestrator orchestrator
RUN python -m venv /opt/orchestrator \
    && /opt/orchestrator/bin/pip install --no-cache-dir --constraint constraints.txt ".[openai,mcp,langgraph,jinja2,otel,s3]"

FROM python:3.11-slim
# A container's first process gets no signal until it has a handler. tini has one from the start.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends tini \
    && rm -r /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home orchestrator
COPY --from=build /opt/orchestrator /opt/orchestrator
ENV PATH=/opt/orchestrator/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    ORCHESTRATOR_METRICS_ADDRESS=0.0.0.0 \
    ORCHESTRATOR_METRICS_PORT=9464
WORKDIR /app
USER 10001
# The HTTP API, and metrics and health.
EXPOSE 8000 9464
ENTRYPOINT ["tini", "--", "orchestrator"]
CMD ["worker"]
