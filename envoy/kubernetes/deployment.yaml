# envoy/settings/kubernetes.yaml is an app as a team has it, and `lameduck inject` turns it into
# envoy/kubernetes/deployment.yaml, and with --istio into envoy/istio/deployment.yaml. See docs/kubernetes.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders
  annotations:
    lameduck/image: registry.example.com/lameduck-sidecar:0.3.0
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
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: lameduck
        prometheus.io/scrape: "true"
        prometheus.io/port: "9903"
        prometheus.io/path: /metrics
        lameduck/original: "{\"grace\":30,\"ports\":{\"15080\":8080},\"annotations\":[\"cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes\",\"prometheus.io/scrape\",\"prometheus.io/port\",\"prometheus.io/path\"],\"registers\":true}"
    spec:
      containers:
      - name: app
        image: registry.example.com/orders:1.0.0
        env:
        - name: SPRING_APPLICATION_NAME
          value: orders
        - name: SPRING_CLOUD_NACOS_DISCOVERY_REGISTERENABLED
          value: "false"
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
        lifecycle:
          preStop:
            exec:
              command:
              - /.lameduck/lameduck
              - hook
              - pre-stop
              - --control-port=9902
          postStart:
            exec:
              command:
              - /.lameduck/lameduck
              - hook
              - post-start
              - --control-port=9902
        volumeMounts:
        - name: lameduck
          mountPath: /.lameduck
          readOnly: true
      initContainers:
      - name: lameduck
        image: registry.example.com/lameduck-sidecar:0.3.0
        resources:
          requests:
            cpu: 100m
            memory: 128Mi
        securityContext:
          runAsNonRoot: true
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
          seccompProfile:
            type: RuntimeDefault
        volumeMounts:
        - name: lameduck
          mountPath: /.lameduck
        env:
        - name: LAMEDUCK_POD_IP
          valueFrom:
            fieldRef:
              fieldPath: status.podIP
        restartPolicy: Always
        args:
        - run
        - --share-in=/.lameduck
        - --set=service=orders
        - --set=registry={"url":"nacos://nacos:8848"}
        - --set=port=15080
        - --set=app_port=8080
        - --set=control_port=9902
        - --set=metrics_port=9903
        - --set=ip=${LAMEDUCK_POD_IP}
        - --set=ready=/actuator/health/readiness
        - --set=readiness={"failure_threshold":20,"status_only":true}
        - --set=gate={"stall_timeout":"2m"}
        ports:
        - name: lameduck-stats
          containerPort: 9903
        startupProbe:
          tcpSocket:
            port: 9903
          periodSeconds: 1
          failureThreshold: 120
        readinessProbe:
          httpGet:
            path: /health
            port: 9903
          periodSeconds: 2
          timeoutSeconds: 3
        lifecycle:
          preStop:
            exec:
              command:
              - /.lameduck/lameduck
              - drain
              - --control-port=9902
      volumes:
      - name: lameduck
        emptyDir: {}
      terminationGracePeriodSeconds: 137
---
apiVersion: v1
kind: Service
metadata:
  name: orders
spec:
  selector: { app: orders }
  ports: [{ name: http, port: 80, targetPort: http }]
