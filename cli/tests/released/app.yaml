apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders
  annotations: { lameduck/drain.timeout: 45s, lameduck/hooks.leaving: /stop?now=1 }
spec:
  selector: { matchLabels: { app: orders } }
  template:
    metadata:
      labels: { app: orders }
    spec:
      terminationGracePeriodSeconds: 40
      containers:
        - name: web
          image: orders:1
          ports: [{ name: http, containerPort: 8080 }]
          env:
            - { name: LAMEDUCK_REGISTRY_USERNAME, value: ann }
            - { name: LAMEDUCK_REGISTRY_PASSWORD, valueFrom: { secretKeyRef: { name: nacos, key: password } } }
          readinessProbe:
            httpGet: { path: /ready, port: http, httpHeaders: [{ name: X-Tenant, value: a }] }
          livenessProbe: { tcpSocket: { port: http } }
          lifecycle: { postStart: { exec: { command: [warm] } } }
---
apiVersion: v1
kind: Service
metadata: { name: orders }
spec:
  selector: { app: orders }
  ports: [{ name: http, port: 80, targetPort: 8080 }]
