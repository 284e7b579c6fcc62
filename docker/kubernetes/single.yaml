# One replica, whose stored tensors are kept on a persistent volume.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gradwire-single
spec:
  replicas: 1
  strategy:
    type: Recreate # A rolling update would run two pods, and one server owns a store.
  selector:
    matchLabels: { app.kubernetes.io/name: gradwire-single }
  template:
    metadata:
      labels: { app.kubernetes.io/name: gradwire-single }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "8000" }
    spec:
      enableServiceLinks: false # Or the Service would set GRADWIRE_PORT=tcp://...
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 100 # Above --drain + --deadline + --io-timeout.
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001 # So that the image's user can write to the volume.
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: gradwire
          image: gradwire:cuda
          args:
            - serve
            - --require-gpu
            - --store-dir=/var/lib/gradwire
            - --max-store=4GiB
            - --max-memory=8GiB
            - --threads=4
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
            - { name: store, mountPath: /var/lib/gradwire }
      volumes:
        - name: tmp
          emptyDir: { sizeLimit: 1Gi }
        - name: store
          persistentVolumeClaim: { claimName: gradwire-store }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: gradwire-store
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 10Gi } # Twice --max-store and more: a write keeps the old until it ends.
---
apiVersion: v1
kind: Service
metadata:
  name: gradwire-single
spec:
  selector: { app.kubernetes.io/name: gradwire-single }
  ports:
    - { name: http, port: 8000, targetPort: http }
