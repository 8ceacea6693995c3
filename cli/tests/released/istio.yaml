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
        lameduck/revision: 8dc09beb0b
        sidecar.istio.io/inject: "true"
      annotations:
        lameduck/original: "{\"annotations\":[\"sidecar.istio.io/rewriteAppHTTPProbers\",\"sidecar.istio.io/componentLogLevel\",\"traffic.sidecar.istio.io/excludeInboundPorts\"],\"grace\":40,\"registers\":true}"
        sidecar.istio.io/componentLogLevel: wasm:info
        sidecar.istio.io/rewriteAppHTTPProbers: "true"
        traffic.sidecar.istio.io/excludeInboundPorts: "9903"
    spec:
      terminationGracePeriodSeconds: 167
      containers:
      - name: web
        image: orders:1
        ports:
        - name: http
          containerPort: 8080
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
            port: http
            httpHeaders:
            - name: X-Tenant
              value: a
        livenessProbe:
          tcpSocket:
            port: http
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
      - name: istio-proxy
        image: auto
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
              - hook
              - leave-mesh
              - --control-port=9902
        readinessProbe:
          failureThreshold: 3
          httpGet:
            path: /health
            port: 9903
          periodSeconds: 2
          timeoutSeconds: 3
        volumeMounts:
        - name: lameduck
          mountPath: /.lameduck
          readOnly: true
      initContainers:
      - name: lameduck
        image: sidecar:1
        args:
        - hook
        - share
        - /.lameduck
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
        volumeMounts:
        - name: lameduck
          mountPath: /.lameduck
      volumes:
      - name: lameduck
        emptyDir: {}
---
apiVersion: v1
kind: Service
metadata: { name: orders }
spec:
  selector: { app: orders }
  ports: [{ name: http, port: 80, targetPort: 8080 }]
---
apiVersion: v1
kind: Service
metadata:
  name: orders-lameduck-pods
  labels:
    lameduck/workload: orders
  namespace: shop
spec:
  clusterIP: None
  ports:
  - name: port-8080
    port: 8080
    targetPort: 9903
  publishNotReadyAddresses: true
  selector:
    app: orders
---
apiVersion: extensions.istio.io/v1alpha1
kind: WasmPlugin
metadata:
  name: orders-lameduck-gate-8dc09beb0b
  annotations:
    argocd.argoproj.io/compare-options: IgnoreExtraneous
    argocd.argoproj.io/sync-options: Prune=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    lameduck/revision: 8dc09beb0b
    lameduck/workload: orders
  namespace: shop
spec:
  failStrategy: FAIL_OPEN
  match:
  - mode: SERVER
    ports:
    - number: 8080
  pluginConfig:
    drain:
      inspect_replies: true
      timeout: 45s
      wait_with_sibling: 0s
    gate:
      bypass:
      - /actuator/
      draining: relay
      stall_timeout: 2m
      starting: relay
      unready: relay
    hooks:
      leaving:
      - cluster: lameduck_app
        path: /stop?now=1
    readiness:
      cluster: lameduck_app
      failure_threshold: 20
      headers:
        x-tenant: a
      path: /ready
    registry:
      kind: nacos
      authority: nacos:8848
      cluster: lameduck_registry
      ip: ${LAMEDUCK_POD_IP}
      password: ${LAMEDUCK_REGISTRY_PASSWORD}
      port: 8080
      service: orders
      username: ${LAMEDUCK_REGISTRY_USERNAME}
    relay:
      cluster: outbound|80||orders.shop.svc.cluster.local
      siblings: route
  selector:
    matchLabels:
      lameduck/revision: 8dc09beb0b
  url: oci://sidecar:1
  vmConfig:
    env:
    - name: LAMEDUCK_POD_IP
      valueFrom: HOST
    - name: LAMEDUCK_REGISTRY_USERNAME
      valueFrom: HOST
    - name: LAMEDUCK_REGISTRY_PASSWORD
      valueFrom: HOST
---
apiVersion: extensions.istio.io/v1alpha1
kind: WasmPlugin
metadata:
  name: orders-lameduck-control-8dc09beb0b
  annotations:
    argocd.argoproj.io/compare-options: IgnoreExtraneous
    argocd.argoproj.io/sync-options: Prune=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    lameduck/revision: 8dc09beb0b
    lameduck/workload: orders
  namespace: shop
spec:
  failStrategy: FAIL_OPEN
  match:
  - mode: SERVER
    ports:
    - number: 9902
  pluginConfig:
    role: control
  selector:
    matchLabels:
      lameduck/revision: 8dc09beb0b
  url: oci://sidecar:1
  vmConfig:
    env:
    - name: LAMEDUCK_POD_IP
      valueFrom: HOST
    - name: LAMEDUCK_REGISTRY_USERNAME
      valueFrom: HOST
    - name: LAMEDUCK_REGISTRY_PASSWORD
      valueFrom: HOST
---
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: orders-lameduck-proxy-8dc09beb0b
  annotations:
    argocd.argoproj.io/compare-options: IgnoreExtraneous
    argocd.argoproj.io/sync-options: Prune=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    lameduck/revision: 8dc09beb0b
    lameduck/workload: orders
  namespace: shop
spec:
  configPatches:
  - applyTo: CLUSTER
    match:
      context: SIDECAR_OUTBOUND
    patch:
      operation: ADD
      value:
        name: lameduck_control
        connect_timeout: 1s
        load_assignment:
          cluster_name: lameduck_control
          endpoints:
          - lb_endpoints:
            - endpoint:
                address:
                  socket_address:
                    address: "127.0.0.1"
                    port_value: 9902
  - applyTo: CLUSTER
    match:
      context: SIDECAR_OUTBOUND
    patch:
      operation: ADD
      value:
        name: lameduck_app
        connect_timeout: 130s
        load_assignment:
          cluster_name: lameduck_app
          endpoints:
          - lb_endpoints:
            - endpoint:
                address:
                  socket_address:
                    address: "127.0.0.1"
                    port_value: 8080
        typed_extension_protocol_options:
          envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
            "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
            common_http_protocol_options:
              max_connection_duration: 0.25s
              max_headers_count: 10000
              max_response_headers_kb: 1024
            explicit_http_config:
              http_protocol_options: {}
  - applyTo: CLUSTER
    match:
      context: SIDECAR_OUTBOUND
    patch:
      operation: ADD
      value:
        name: lameduck_registry
        connect_timeout: 5s
        dns_lookup_family: V4_PREFERRED
        load_assignment:
          cluster_name: lameduck_registry
          endpoints:
          - lb_endpoints:
            - endpoint:
                address:
                  socket_address:
                    address: nacos
                    port_value: 8848
        type: STRICT_DNS
        wait_for_warm_on_init: false
  - applyTo: HTTP_ROUTE
    match:
      context: SIDECAR_INBOUND
      routeConfiguration:
        portNumber: 8080
        vhost:
          route:
            name: default
    patch:
      operation: MERGE
      value:
        request_headers_to_remove:
        - x-lameduck-relayed
        response_headers_to_remove:
        - x-lameduck-refused
  - applyTo: HTTP_ROUTE
    match:
      context: SIDECAR_INBOUND
      routeConfiguration:
        portNumber: 8080
        vhost:
          route:
            name: default
    patch:
      operation: INSERT_BEFORE
      value:
        name: lameduck_sibling_check
        direct_response:
          status: 204
        match:
          headers:
          - name: x-lameduck-relayed
            string_match:
              exact: check
          prefix: /
  - applyTo: HTTP_ROUTE
    match:
      context: SIDECAR_INBOUND
      routeConfiguration:
        portNumber: 8080
        vhost:
          route:
            name: default
    patch:
      operation: INSERT_BEFORE
      value:
        name: lameduck_relay
        match:
          headers:
          - name: x-lameduck-relay
            present_match: true
          prefix: /
        per_request_buffer_limit_bytes: 16777216
        request_headers_to_add:
        - header:
            key: x-lameduck-relayed
            value: "1"
        request_headers_to_remove:
        - x-lameduck-relay
        route:
          cluster: outbound|80||orders.shop.svc.cluster.local
          retry_policy:
            host_selection_retry_max_attempts: 5
            num_retries: 60
            retriable_headers:
            - name: x-lameduck-refused
              present_match: true
            retry_back_off:
              base_interval: 0.002s
              max_interval: 0.5s
            retry_host_predicate:
            - name: envoy.retry_host_predicates.previous_hosts
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
            retry_on: connect-failure,refused-stream,reset-before-request,retriable-headers
          timeout: 0s
  - applyTo: NETWORK_FILTER
    match:
      context: SIDECAR_INBOUND
      listener:
        filterChain:
          filter:
            name: envoy.filters.network.http_connection_manager
        portNumber: 8080
    patch:
      operation: MERGE
      value:
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          early_header_mutation_extensions:
          - name: envoy.http.early_header_mutation.header_mutation
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.http.early_header_mutation.header_mutation.v3.HeaderMutation
              mutations:
              - remove: x-lameduck-relay
          local_reply_config:
            mappers:
            - filter:
                response_flag_filter:
                  flags:
                  - UF
              headers_to_add:
              - header:
                  key: x-lameduck-refused
                  value: unreachable
  - applyTo: LISTENER
    match:
      context: SIDECAR_INBOUND
      proxy:
        proxyVersion: ^1\.2\d\.
    patch:
      operation: ADD
      value:
        name: lameduck_control
        address:
          socket_address:
            address: "127.0.0.1"
            port_value: 9902
        filter_chains:
        - filters:
          - name: envoy.filters.network.http_connection_manager
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
              http_filters:
              - name: extensions.istio.io/wasmplugin/shop.orders-lameduck-control-8dc09beb0b
                config_discovery:
                  config_source:
                    ads: {}
                  type_urls:
                  - type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
                  - type.googleapis.com/envoy.extensions.filters.http.rbac.v3.RBAC
              - name: envoy.filters.http.router
                typed_config:
                  "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                  suppress_envoy_headers: true
              route_config: {}
              stat_prefix: lameduck_control
              stream_idle_timeout: 0s
              use_remote_address: true
  - applyTo: LISTENER
    match:
      context: SIDECAR_INBOUND
      proxy:
        proxyVersion: ^1\.[3-9]\d\.
    patch:
      operation: ADD
      value:
        name: lameduck_control
        address:
          socket_address:
            address: "127.0.0.1"
            port_value: 9902
        filter_chains:
        - filters:
          - name: envoy.filters.network.http_connection_manager
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
              http_filters:
              - name: extensions.istio.io/trafficextension/shop.orders-lameduck-control-8dc09beb0b~istio-translated-wasmplugin
                config_discovery:
                  config_source:
                    ads: {}
                  type_urls:
                  - type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
                  - type.googleapis.com/envoy.extensions.filters.http.rbac.v3.RBAC
              - name: envoy.filters.http.router
                typed_config:
                  "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                  suppress_envoy_headers: true
              route_config: {}
              stat_prefix: lameduck_control
              stream_idle_timeout: 0s
              use_remote_address: true
  - applyTo: LISTENER
    match:
      context: SIDECAR_INBOUND
    patch:
      operation: ADD
      value:
        name: lameduck_health
        address:
          socket_address:
            address: "0.0.0.0"
            port_value: 9903
        filter_chains:
        - filters:
          - name: envoy.filters.network.http_connection_manager
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
              http_filters:
              - name: envoy.filters.http.router
                typed_config:
                  "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                  suppress_envoy_headers: true
              route_config:
                virtual_hosts:
                - name: health
                  domains:
                  - "*"
                  routes:
                  - match:
                      path: /health
                    route:
                      cluster: lameduck_control
              stat_prefix: lameduck_health
  workloadSelector:
    labels:
      lameduck/revision: 8dc09beb0b
