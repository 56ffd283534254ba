# The HTTP API. It refuses every caller from outside its pod until there is a key. To make one:
#   kubectl -n orchestrator exec deployment/server -- orchestrator keys create NAME --role admin
# It speaks plain HTTP, so end TLS in an Ingress or a Gateway in front of the Service.
apiVersion: v1
kind: Service
metadata:
  name: server
spec:
  selector: {app: server}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: server
spec:
  replicas: 2
  selector:
    matchLabels: {app: server}
  template:
    metadata:
      labels: {app: server}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      # Longer than the preStop hook plus the 20 s that a server gives the requests under way.
      terminationGracePeriodSeconds: 35
      automountServiceAccountToken: false
      # The links would set variables, such as FLOWER_PORT, that are read as settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: orchestrator-app
          args: [serve, --host=0.0.0.0, --port=8000]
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
            - {name: http, containerPort: 8000}
            - {name: metrics, containerPort: 9464}
          lifecycle:
            # Requests go on arriving until the Service has dropped the pod.
            preStop:
              exec:
                command: [sleep, "5"]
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
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: server
spec:
  minAvailable: 1
  selector:
    matchLabels: {app: server}
