# A pod in the mesh, from whose network the tests call.
apiVersion: v1
kind: Pod
metadata:
  name: caller
  labels: { app: caller, sidecar.istio.io/inject: "true" }
spec:
  containers:
    - { name: web, image: registry.example.com/pause:1 }
