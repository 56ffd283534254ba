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
        scaleDown:
          stabilizationWindowSeconds: 300
          policies:
            - {type: Pods, value: 1, periodSeconds: 60}
  # The trigger that asks for more workers wins.
  triggers:
    - type: redis
      metadata:
        # KEDA connects from its own namespace.
        address: redis.orchestrator.svc:6379
        # NAMESPACE:celery:QUEUE has the waiting tasks with no tenant and no priority.
        listName: orchestrator:celery:default
        # One worker for each 8 waiting tasks.
        listLength: "8"
      authenticationRef:
        name: redis
    - type: redis
      metadata:
        address: redis.orchestrator.svc:6379
        # NAMESPACE:queue:tokens:QUEUE has an item for each waiting task with a tenant or a priority.
        listName: orchestrator:queue:tokens:default
        listLength: "8"
      authenticationRef:
        name: redis
    - type: prometheus
      metadata:
        # While KEDA cannot reach this address, the workers grow and never shrink.
        serverAddress: http://prometheus.monitoring.svc:9090
        # Tasks that run or wait. With several queues, select the busy slots of this queue's workers.
        query: >-
          sum(orchestrator_busy_slots)
          + (max(orchestrator_queue_depth{queue="default"}) or vector(0))
        # Three quarters of a worker's 256 slots.
        threshold: "192"
        ignoreNullValues: "false"
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: redis
spec:
  secretTargetRef:
    - {parameter: password, name: orchestrator, key: redis-password}
