# The node's r-nacos, as nacos.infra.svc.cluster.local.
apiVersion: v1
kind: Namespace
metadata: { name: infra }
---
apiVersion: v1
kind: Service
metadata: { name: nacos, namespace: infra }
spec:
  ports: [{ name: http, port: 8848 }]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: nacos
  namespace: infra
  labels: { kubernetes.io/service-name: nacos }
addressType: IPv4
ports: [{ name: http, port: 8848 }]
endpoints: [{ addresses: [10.99.0.1], conditions: { ready: true } }]
