# Needs REDIS_PASSWORD, FLOWER_PASSWORD, APP_FOLDER and APP: see docs/how-to/deploy.md.
name: orchestrator

x-process: &process
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  volumes:
    - type: bind
      source: ${APP_FOLDER:?set it to the folder that holds your graphs}
      target: /app
      read_only: true
  environment: &environment
    ORCHESTRATOR_APP: ${APP:?set it to the module in APP_FOLDER that has your graphs}
    ORCHESTRATOR_REDIS_URL: redis://:${REDIS_PASSWORD:?set it to a long hexadecimal secret}@redis:6379/0
    # Where large values go, such as s3://bucket/prefix. Without it they stay in Redis, within its limits.
    ORCHESTRATOR_BLOB_URL: "${BLOB_URL:-}"
    AWS_ACCESS_KEY_ID: "${BLOB_ACCESS_KEY_ID:-}"
    AWS_SECRET_ACCESS_KEY: "${BLOB_SECRET_ACCESS_KEY:-}"
  depends_on:
    redis:
      condition: service_healthy
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz')"]
    interval: 10s
    start_period: 60s

services:
  redis:
    image: redis:7
    command:
      - redis-server
      - --appendonly
      - "yes"
      - --maxmemory-policy
      - noeviction
      - --maxmemory
      - ${REDIS_MAXMEMORY:-1gb}
      - --requirepass
      - ${REDIS_PASSWORD:?set it to a long hexadecimal secret}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it to a long hexadecimal secret}
    restart: unless-stopped
    volumes: [redis:/data]
    # For clients on this host.
    ports: ["127.0.0.1:6379:6379"]
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 2s
      start_period: 120s

  coordinator:
    <<: *process
    command: [coordinator]
    deploy:
      replicas: 2

  worker:
    <<: *process
    # Slots for nodes that wait on a model. CPU-bound nodes need a worker with few, on their own queue.
    command: [worker, --concurrency, "256"]
    # Longer than the slowest node. A task that is cut short runs again on another worker.
    stop_grace_period: 10m
    deploy:
      replicas: 2

  # It refuses every caller until there is a key. To make one:
  #   docker compose exec server orchestrator keys create NAME --role admin
  server:
    <<: *process
    command: [serve, --host=0.0.0.0, --port=8000]
    volumes: []
    ports: ["127.0.0.1:8000:8000"]
    # Longer than the 20 s that it gives the requests under way.
    stop_grace_period: 30s

  flower:
    <<: *process
    command: [flower, --address=0.0.0.0, --port=5555]
    volumes: []
    environment:
      <<: *environment
      FLOWER_BASIC_AUTH: admin:${FLOWER_PASSWORD:?set it to the password of Flower's user admin}
    ports: ["127.0.0.1:5555:5555"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:5555/healthcheck')"]
      interval: 10s
      start_period: 60s

volumes:
  redis:
