apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: worker
spec:
  scaleTargetRef:
    name: worker
  minReplicaCount: 1
  maxReplicaCount: 16
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # An empty queue does not mean idle workers, so shrink by one at a time.
        scaleDown:
          stabilizationWindowSeconds: 300
          policies:
            - {type: Pods, value: 1, periodSeconds: 60}
  triggers:
    - type: redis
      metadata:
        # KEDA connects from its own namespace.
        address: redis.orchestrator.svc:6379
        # NAMESPACE:celery:QUEUE
        listName: orchestrator:celery:default
        # One worker for each 8 waiting tasks.
        listLength: "8"
      authenticationRef:
        name: redis
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: redis
spec:
  secretTargetRef:
    - {parameter: password, name: orchestrator, key: redis-password}
