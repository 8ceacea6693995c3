apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders
  annotations:
    lameduck/drain.timeout: 45s
    lameduck/hooks.leaving: /stop?now=1
spec:
  selector:
    matchLabels:
      app: orders
  template:
    metadata:
      labels:
        app: orders
      annotations:
        lameduck/original: "{\"annotations\":[\"prometheus.io/scrape\",\"prometheus.io/port\",\"prometheus.io/path\"],\"grace\":40,\"ports\":{\"15080\":8080},\"registers\":true}"
        prometheus.io/path: /metrics
        prometheus.io/port: "9903"
        prometheus.io/scrape: "true"
    spec:
      terminationGracePeriodSeconds: 167
      containers:
      - name: web
        image: orders:1
        ports:
        - name: http
          containerPort: 15080
        env:
        - name: LAMEDUCK_REGISTRY_USERNAME
          value: ann
        - name: LAMEDUCK_REGISTRY_PASSWORD
          valueFrom:
            secretKeyRef:
              name: nacos
              key: password
        - name: SPRING_CLOUD_NACOS_DISCOVERY_REGISTERENABLED
          value: "false"
        readinessProbe:
          httpGet:
            path: /ready
            port: 8080
            httpHeaders:
            - name: X-Tenant
              value: a
        livenessProbe:
          tcpSocket:
            port: 8080
          terminationGracePeriodSeconds: 45
        lifecycle:
          postStart:
            exec:
              command:
              - /.lameduck/lameduck
              - hook
              - post-start
              - --control-port=9902
              - --own={"exec":{"command":["warm"]}}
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
        image: sidecar:1
        restartPolicy: Always
        args:
        - run
        - --share-in=/.lameduck
        - --set=app_port=8080
        - --set=control_port=9902
        - "--set=drain={ timeout: 45s }"
        - "--set=gate={ stall_timeout: \"2m\" }"
        - "--set=hooks={ leaving: \"/stop?now=1\" }"
        - --set=ip=${LAMEDUCK_POD_IP}
        - --set=metrics_port=9903
        - --set=port=15080
        - "--set=readiness={ failure_threshold: 20, headers: { x-tenant: a } }"
        - --set=ready=/ready
        - "--set=registry={ url: \"nacos://nacos?namespace=dev\" }"
        - --set=service=orders
        env:
        - name: LAMEDUCK_REGISTRY_USERNAME
          value: ann
        - name: LAMEDUCK_REGISTRY_PASSWORD
          valueFrom:
            secretKeyRef:
              name: nacos
              key: password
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
      volumes:
      - name: lameduck
        emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: orders
spec:
  selector:
    app: orders
  ports:
  - name: http
    port: 80
    targetPort: http
