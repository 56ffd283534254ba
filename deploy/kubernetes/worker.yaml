apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  # The autoscaler sets the number of replicas.
  selector:
    matchLabels: {app: worker}
  template:
    metadata:
      labels: {app: worker}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      # SIGTERM lets running tasks finish. One that outlasts this runs again on another worker.
      terminationGracePeriodSeconds: 600
      automountServiceAccountToken: false
      # The links would set variables, such as FLOWER_PORT, that are read as settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: orchestrator-app
          # Slots for nodes that wait on a model. CPU-bound nodes need a worker with few, on their own queue.
          args: [worker, --queues, default, --concurrency, "256"]
          envFrom:
            - configMapRef: {name: orchestrator}
            - secretRef: {name: orchestrator-blobs, optional: true}
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: orchestrator, key: redis-password}
            - name: ORCHESTRATOR_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@redis:6379/0
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
