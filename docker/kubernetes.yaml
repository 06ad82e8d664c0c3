# Replicas on a Postgres that you provide. Set `image` to your build, and first:
#   kubectl create secret generic tonefit --from-literal=TONEFIT_DATABASE_URL=... \
#     --from-literal=TONEFIT_API_KEYS=... --from-literal=TONEFIT_SIGNING_KEY=...
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tonefit
spec:
  replicas: 2
  # A release may migrate the database or change the encoder, so two never run together.
  strategy:
    type: Recreate
  selector:
    matchLabels: { app: tonefit }
  template:
    metadata:
      labels: { app: tonefit }
    spec:
      automountServiceAccountToken: false
      # Or the Service below would set TONEFIT_* variables of its own.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 320
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: tonefit
          image: tonefit:0.1.0
          envFrom:
            - secretRef: { name: tonefit }
          ports:
            - { name: http, containerPort: 8000 }
          resources:
            requests: { cpu: "2", memory: 1Gi }
            limits: { cpu: "2", memory: 2Gi }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          lifecycle:
            # Until the Service has stopped sending requests here.
            preStop:
              exec: { command: [sleep, "5"] }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: uploads, mountPath: /tmp }
      volumes:
        - name: uploads
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: tonefit
spec:
  selector: { app: tonefit }
  ports:
    - { name: http, port: 80, targetPort: http }
