# envoy/settings/kubernetes.yaml is an app as a team has it, and `lameduck inject` turns it into
# envoy/kubernetes/deployment.yaml, and with --istio into envoy/istio/deployment.yaml. See docs/kubernetes.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders
  annotations:
    lameduck/image: registry.example.com/lameduck-sidecar:0.2.0
    lameduck/registry: nacos://nacos:8848
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app: orders
  template:
    metadata:
      labels:
        app: orders
      annotations:
        lameduck/original: "{\"annotations\":[\"prometheus.io/scrape\",\"prometheus.io/port\",\"prometheus.io/path\"],\"grace\":30,\"ports\":{\"15080\":8080},\"registers\":true}"
        prometheus.io/path: /metrics
        prometheus.io/port: "9903"
        prometheus.io/scrape: "true"
    spec:
      containers:
      - name: app
        image: registry.example.com/orders:1.0.0
        ports:
        - name: http
          containerPort: 15080
        readinessProbe:
          httpGet:
            path: /actuator/health/readiness
            port: 8080
        livenessProbe:
          httpGet:
            path: /actuator/health/liveness
            port: 8080
          initialDelaySeconds: 60
          terminationGracePeriodSeconds: 35
        env:
        - name: SPRING_CLOUD_NACOS_DISCOVERY_REGISTERENABLED
          value: "false"
        lifecycle:
          postStart:
            exec:
              command:
              - /.lameduck/lameduck
              - hook
              - post-start
              - --control-port=9902
          preStop:
            exec:
              command:
              - /.lameduck/lameduck
              - hook
              - pre-stop
              - --control-port=9902
        volumeMounts:
        - name: lameduck
          mountPath: /.lameduck
          readOnly: true
      initContainers:
      - name: lameduck
        image: registry.example.com/lameduck-sidecar:0.2.0
        restartPolicy: Always
        args:
        - run
        - --share-in=/.lameduck
        - --set=app_port=8080
        - --set=control_port=9902
        - "--set=gate={ stall_timeout: \"2m\" }"
        - --set=ip=${LAMEDUCK_POD_IP}
        - --set=metrics_port=9903
        - --set=port=15080
        - "--set=readiness={ failure_threshold: 20 }"
        - --set=ready=/actuator/health/readiness
        - "--set=registry={ url: \"nacos://nacos:8848\" }"
        - --set=service=orders
        env:
        - name: LAMEDUCK_POD_IP
          valueFrom:
            fieldRef:
              fieldPath: status.podIP
        lifecycle:
          preStop:
            exec:
              command:
              - /.lameduck/lameduck
              - drain
              - --control-port=9902
        ports:
        - name: lameduck-stats
          containerPort: 9903
        readinessProbe:
          httpGet:
            path: /health
            port: 9903
          periodSeconds: 2
          timeoutSeconds: 3
        resources:
          requests:
            cpu: 100m
            memory: 128Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
          runAsNonRoot: true
          runAsUser: 65532
          seccompProfile:
            type: RuntimeDefault
        startupProbe:
          failureThreshold: 120
          periodSeconds: 1
          tcpSocket:
            port: 9903
        volumeMounts:
        - name: lameduck
          mountPath: /.lameduck
      terminationGracePeriodSeconds: 137
      volumes:
      - name: lameduck
        emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: orders
spec:
  selector: { app: orders }
  ports: [{ name: http, port: 80, targetPort: http }]
