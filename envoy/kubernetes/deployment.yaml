# An app and its Envoy sidecar on Kubernetes 1.29 or newer, without a mesh. See docs/kubernetes.md.
#
#   kubectl create configmap orders-sidecar --from-file=envoy/sidecar.yaml --from-file=dist/lameduck.wasm
#   sed "s/REPLACE ME/$(openssl rand -hex 16)/" envoy/kubernetes/deployment.yaml | kubectl apply -f -
#
# The placeholder is no valid token, so Envoy does not start with it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  selector:
    matchLabels: { app: orders }
  template:
    metadata:
      labels: { app: orders }
    spec:
      # The drain's budget (102 s), the app's own shutdown (30 s) and a margin. A shorter drain ends the pod sooner.
      terminationGracePeriodSeconds: 150
      containers:
        - name: app
          image: registry.example.com/orders:1.0.0
          env: [{ name: SERVER_PORT, value: "8081" }]
          lifecycle:
            # Answers once the app may stop.
            preStop:
              httpGet:
                path: /drain
                port: 9903
                httpHeaders: [{ name: Authorization, value: Bearer REPLACE ME }]
            # preStop also runs when only this container restarts, and that drain must not last.
            postStart:
              httpGet:
                path: /resume
                port: 9903
                httpHeaders: [{ name: Authorization, value: Bearer REPLACE ME }]
      initContainers:
        # A native sidecar: it starts before the app and gets SIGTERM after the app has ended.
        - name: envoy
          restartPolicy: Always
          image: envoyproxy/envoy:distroless-v1.40.2
          workingDir: /etc/lameduck
          volumeMounts: [{ name: sidecar, mountPath: /etc/lameduck, readOnly: true }]
          ports: [{ name: http, containerPort: 8080 }]
          env:
            - { name: INSTANCE_IP, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
            - { name: LAMEDUCK_TOKEN, value: REPLACE ME }
          # Not /health: that waits for the app, which waits for this probe.
          startupProbe:
            tcpSocket: { port: 9903 }
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /health, port: 9903 }
            periodSeconds: 2
          lifecycle:
            preStop:
              httpGet:
                path: /drain
                port: 9903
                httpHeaders: [{ name: Authorization, value: Bearer REPLACE ME }]
          args:
            - --config-path
            - sidecar.yaml
            - --concurrency
            - "2"
            # Envoy adds this to sidecar.yaml. The kubelet calls from outside the pod's loopback, so it gets a
            # control listener of its own, which a token guards.
            - --config-yaml
            - |
              static_resources:
                listeners:
                  - name: kubelet
                    address:
                      socket_address: { address: 0.0.0.0, port_value: 9903 }
                    filter_chains:
                      - filters:
                          - name: envoy.filters.network.http_connection_manager
                            typed_config:
                              "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                              stat_prefix: kubelet
                              stream_idle_timeout: 0s
                              route_config: {}
                              http_filters:
                                - name: lameduck
                                  typed_config:
                                    "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
                                    config:
                                      name: kubelet
                                      failure_policy: FAIL_RELOAD
                                      vm_config:
                                        vm_id: lameduck
                                        runtime: envoy.wasm.runtime.v8
                                        code: { local: { filename: dist/lameduck.wasm } }
                                        configuration: { "@type": type.googleapis.com/google.protobuf.StringValue, value: kubelet }
                                        environment_variables: { host_env_keys: [LAMEDUCK_TOKEN] }
                                      configuration:
                                        "@type": type.googleapis.com/google.protobuf.Struct
                                        value: { role: control, control: { token: "${LAMEDUCK_TOKEN}" } }
                                - name: envoy.filters.http.router
                                  typed_config:
                                    "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
      volumes:
        - name: sidecar
          configMap:
            name: orders-sidecar
            items:
              - { key: sidecar.yaml, path: sidecar.yaml }
              - { key: lameduck.wasm, path: dist/lameduck.wasm }
