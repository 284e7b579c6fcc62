# Interchangeable replicas. The store is off: the next request may reach another pod.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gradwire
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: gradwire }
  template:
    metadata:
      labels: { app.kubernetes.io/name: gradwire }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "8000" }
    spec:
      enableServiceLinks: false # Or the Service would set GRADWIRE_PORT=tcp://...
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 100 # Above --drain + --deadline + --io-timeout.
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: gradwire
          image: gradwire:cuda
          args:
            - serve
            - --require-gpu
            - --max-store=0
            - --max-memory=12GiB
            - --threads=4
            - --drain=5 # Until every node has stopped routing to this pod.
          env:
            - name: GRADWIRE_API_KEY
              valueFrom:
                secretKeyRef: { name: gradwire, key: api-key }
          ports:
            - { name: http, containerPort: 8000, protocol: TCP }
          resources:
            requests: { cpu: "4", memory: 16Gi }
            limits: { memory: 16Gi, nvidia.com/gpu: 1 }
          startupProbe:
            httpGet: { path: /healthz, port: 8000 }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: 8000 }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: 8000 }
            periodSeconds: 5
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: tmp
          emptyDir: { sizeLimit: 1Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: gradwire
spec:
  selector: { app.kubernetes.io/name: gradwire }
  ports:
    - { name: http, port: 8000, targetPort: http }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: gradwire
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: gradwire }
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 50 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gradwire
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: gradwire }
