# Needs KEDA, your image and the secret `orchestrator`: see docs/how-to/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: orchestrator
resources:
  - redis.yaml
  - coordinator.yaml
  - worker.yaml
  - autoscaler.yaml
  - server.yaml
  - flower.yaml
images:
  - name: orchestrator-app
    newName: registry.example.com/my-graphs
    newTag: "1"
configMapGenerator:
  - name: orchestrator
    literals:
      - ORCHESTRATOR_APP=graphs
      # One run shows the autoscaler at most this many waiting tasks.
      - ORCHESTRATOR_WINDOW=128
      # Where large values go. The login is in the secret `orchestrator-blobs`.
      # - ORCHESTRATOR_BLOB_URL=s3://my-bucket/orchestrator
      # The origins whose pages may call the HTTP API.
      # - ORCHESTRATOR_CORS_ORIGINS=https://app.example.com
