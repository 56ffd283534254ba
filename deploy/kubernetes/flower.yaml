# kubectl -n orchestrator port-forward deployment/flower 5555
apiVersion: apps/v1
kind: Deployment
metadata:
  name: flower
spec:
  replicas: 1
  selector:
    matchLabels: {app: flower}
  template:
    metadata:
      labels: {app: flower}
    spec:
      automountServiceAccountToken: false
      # The links would set variables, such as FLOWER_PORT, that are read as settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: flower
          image: orchestrator-app
          args: [flower, --address=0.0.0.0, --port=5555]
          envFrom:
            - configMapRef: {name: orchestrator}
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: orchestrator, key: redis-password}
            - name: ORCHESTRATOR_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@redis:6379/0
            - name: FLOWER_BASIC_AUTH
              valueFrom:
                secretKeyRef: {name: orchestrator, key: flower-login}
          ports:
            - {name: http, containerPort: 5555}
          readinessProbe:
            httpGet: {path: /healthcheck, port: http}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
