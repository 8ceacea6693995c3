# A sidecar: Envoy takes the service's traffic on 8080 and hands it to the app on 8081.
#
# `lameduck config` wrote this file. Change its settings and write it again, so that later fixes reach you.
# Envoy's environment must have [INSTANCE_IP].
# To stop the app:
#
#   curl -X POST 127.0.0.1:9902/drain    # answers once the app may stop

admin:
  address:
    socket_address: { address: 127.0.0.1, port_value: 9901 }

static_resources:
  listeners:
    - name: traffic
      address:
        # Every address, of IPv4 too. A kernel without IPv6 needs `--bind 0.0.0.0`.
        socket_address: { address: "::", port_value: 8080, ipv4_compat: true }
      # No timeout ends a silent request, so the kernel must find the callers that have vanished.
      socket_options: [{ description: SO_KEEPALIVE, level: 1, name: 9, int_value: 1 }]
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: traffic
                # From here to the routes, each setting lifts a default of Envoy that would refuse or change what the
                # app alone would take.
                stream_idle_timeout: 0s
                max_request_headers_kb: 1024
                common_http_protocol_options: { max_headers_count: 10000 }
                http2_protocol_options: { max_concurrent_streams: 2147483647 }
                http_protocol_options:
                  # nginx sends HTTP/1.0 by default.
                  accept_http_10: true
                  default_host_for_http_10: localhost
                  allow_custom_methods: true
                  enable_trailers: true
                  header_key_format:
                    stateful_formatter:
                      name: preserve_case
                      typed_config:
                        "@type": type.googleapis.com/envoy.extensions.http.header_formatters.preserve_case.v3.PreserveCaseFormatterConfig
                        forward_reason_phrase: true
                  # Any offer but `websocket`, such as Apache HttpClient's `TLS/1.2`, is declined and the request served.
                  ignore_http_11_upgrade:
                    - safe_regex: { regex: "[ -~]{0,8}|[ -~]{10,}" }
                    - safe_regex: { regex: "(?i)([^w]|w[^e]|we[^b]|web[^s]).*" }
                upgrade_configs: [{ upgrade_type: websocket }]
                # The app decides whether it wants an upload.
                proxy_100_continue: true
                server_header_transformation: PASS_THROUGH
                generate_request_id: false
                forward_client_cert_details: ALWAYS_FORWARD_ONLY
                # `use_remote_address` stays off: it would overwrite X-Forwarded-Proto and add a header of Envoy's.
                # No caller counts as internal either way, so Envoy drops the x-envoy-* headers that would steer it.
                early_header_mutation_extensions:
                  - name: envoy.http.early_header_mutation.header_mutation
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.http.early_header_mutation.header_mutation.v3.HeaderMutation
                      mutations:
                        # Tells the routes who calls, whatever the caller claims.
                        - append:
                            header: { key: x-lameduck-peer, value: "%DOWNSTREAM_DIRECT_REMOTE_ADDRESS_WITHOUT_PORT%" }
                            append_action: OVERWRITE_IF_EXISTS_OR_ADD
                        # A sibling without a sidecar may copy this into its reply, which would be sent again.
                        - remove: x-lameduck-refused
                        - remove: x-lameduck-hop-refused
                route_config:
                  request_headers_to_remove: [x-lameduck-peer, x-lameduck-relayed, x-lameduck-service]
                  virtual_hosts:
                    - name: app
                      domains: ["*"]
                      # Envoy sees the caller of a stalled request leave only once it has read the whole body.
                      request_body_buffer_limit: 16777216
                      # No route has a timeout: Envoy's default of 15 s would fail requests that the app would finish.
                      routes:
                        # Addresses are reused, so a sibling or a gateway may mean another service that was here before.
                        - match:
                            prefix: /
                            headers:
                              - { name: x-lameduck-service, present_match: true }
                              - { name: x-lameduck-service, string_match: { exact: s1529ed0f44f78b3a }, invert_match: true }
                          typed_per_filter_config:
                            lameduck: { "@type": type.googleapis.com/envoy.config.route.v3.FilterConfig, disabled: true }
                          response_headers_to_add: [{ header: { key: x-lameduck-refused, value: misdirected } }]
                          direct_response: { status: 503, body: { inline_string: "another service has this address now\n" } }
                        # Their health check asks whether the sidecar of a registry's entry is still here.
                        - match:
                            prefix: /
                            headers:
                              - { name: x-lameduck-identify, present_match: true }
                              - { name: ":method", string_match: { exact: OPTIONS } }
                          typed_per_filter_config:
                            lameduck: { "@type": type.googleapis.com/envoy.config.route.v3.FilterConfig, disabled: true }
                          direct_response: { status: 200, body: { inline_string: "lameduck-sidecar" } }
                        # A leaving sibling asks whether this gate is open. A closed one has refused by now.
                        - match:
                            prefix: /
                            headers:
                              - { name: x-lameduck-relayed, string_match: { exact: check } }
                              - { name: ":method", string_match: { exact: OPTIONS } }
                          direct_response: { status: 204 }
                        # A drain closes the streams of a route named lameduck_stream… early, as it does WebSockets.
                        - name: lameduck_stream_local
                          match:
                            prefix: /
                            headers:
                              - &app_sse { name: accept, string_match: { contains: text/event-stream } }
                              - &app_local { name: x-lameduck-peer, string_match: { safe_regex: { regex: '127\.0\.0\.1|::1' } } }
                          # The app sees a local caller's own address, so a local proxy's list stays as it is.
                          request_headers_to_add: &app_name_caller
                            - header: { key: x-forwarded-for, value: "%DOWNSTREAM_DIRECT_REMOTE_ADDRESS_WITHOUT_PORT%" }
                              append_action: ADD_IF_ABSENT
                          # An app that copies a refusal from its own upstream must not make a caller send the request again.
                          response_headers_to_remove: [x-lameduck-refused, x-lameduck-hop-refused]
                          route: { cluster: app, timeout: 0s }
                        - name: lameduck_stream
                          match: { prefix: /, headers: [*app_sse] }
                          request_headers_to_add: &app_append_caller
                            - header: { key: x-forwarded-for, value: "%DOWNSTREAM_DIRECT_REMOTE_ADDRESS_WITHOUT_PORT%" }
                          response_headers_to_remove: [x-lameduck-refused, x-lameduck-hop-refused]
                          route: { cluster: app_remote, timeout: 0s }
                        - match: { prefix: /, headers: [*app_local] }
                          request_headers_to_add: *app_name_caller
                          response_headers_to_remove: [x-lameduck-refused, x-lameduck-hop-refused]
                          route: { cluster: app, timeout: 0s }
                        - match: { prefix: / }
                          request_headers_to_add: *app_append_caller
                          response_headers_to_remove: [x-lameduck-refused, x-lameduck-hop-refused]
                          route: { cluster: app_remote, timeout: 0s }
                http_filters:
                  - name: lameduck
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
                      config:
                        name: gate
                        # Should a VM ever trap, its requests go on to the app. Envoy calls this field deprecated, but
                        # its successor fails the requests that are open at that moment. See docs/operations.md.
                        fail_open: true
                        vm_config:
                          # Plugins with one vm_id share their state.
                          vm_id: lameduck
                          runtime: envoy.wasm.runtime.v8
                          code: { local: { filename: dist/lameduck.wasm } }
                          # Only the variables listed here can be read as ${NAME}.
                          environment_variables: { host_env_keys: [INSTANCE_IP] }
                        configuration:
                          "@type": type.googleapis.com/google.protobuf.Struct
                          # Every key is in docs/configuration.md.
                          value:
                            readiness: { cluster: app, path: [/actuator/health/readiness, /actuator/health] }
                            registry:
                              kind: nacos
                              cluster: registry
                              service: orders
                              ip: "${INSTANCE_IP}"
                              port: 8080
                              metadata: { lameduck_service: s1529ed0f44f78b3a }
                            hooks:
                              serving: [{ cluster: admin, path: /healthcheck/ok, timeout: 1s }]
                              leaving: [{ cluster: admin, path: /healthcheck/fail, timeout: 1s }]
                            hot_restart: { cluster: control }
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                      suppress_envoy_headers: true

    # The control API has a listener of its own, so the traffic port exposes nothing and never reads a path.
    - name: control
      address:
        socket_address: { address: 127.0.0.1, port_value: 9902 }
      # Its connections stay when those of the callers are told to close.
      drain_type: MODIFY_ONLY
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: control
                # The guard then sees the socket's address, whatever X-Forwarded-For says.
                use_remote_address: true
                # POST /drain is silent for as long as the drain takes.
                stream_idle_timeout: 0s
                http_protocol_options:
                  accept_http_10: true
                  default_host_for_http_10: localhost
                  ignore_http_11_upgrade: [{ safe_regex: { regex: .* } }]
                route_config: {}
                http_filters:
                  - name: lameduck
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
                      config:
                        name: control
                        # Should a VM ever trap, the next request builds a new one.
                        failure_policy: FAIL_RELOAD
                        vm_config:
                          vm_id: lameduck
                          runtime: envoy.wasm.runtime.v8
                          code: { local: { filename: dist/lameduck.wasm } }
                          # A VM configuration of its own makes this another VM, which outlives a trap of the gate.
                          configuration: { "@type": type.googleapis.com/google.protobuf.StringValue, value: control }
                        configuration:
                          "@type": type.googleapis.com/google.protobuf.Struct
                          value:
                            role: control
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                      suppress_envoy_headers: true

  clusters:
    - name: app
      # While a busy app's accept queue is full, the kernel keeps trying for 127 s, as it does for a direct caller.
      connect_timeout: 130s
      # Envoy's defaults, 1,024 requests and 3 retries, would be limits that the app did not have before.
      circuit_breakers: &no_limits
        thresholds:
          - { max_connections: 100000, max_pending_requests: 100000, max_requests: 100000, max_retries: 100000 }
      typed_extension_protocol_options: &same_protocol
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          common_http_protocol_options:
            # Below any server's keep-alive, or a request could meet a connection that the server is closing.
            # An idle_timeout would do, but Envoy 1.36 applies that to a connect that waits for a busy app too.
            max_connection_duration: 0.25s
            max_headers_count: 10000
            max_response_headers_kb: 1024
          # HTTP/2 and gRPC go on as they came.
          use_downstream_protocol_config:
            http2_protocol_options: {}
            http_protocol_options:
              enable_trailers: true
              header_key_format:
                stateful_formatter:
                  name: preserve_case
                  typed_config:
                    "@type": type.googleapis.com/envoy.extensions.http.header_formatters.preserve_case.v3.PreserveCaseFormatterConfig
                    forward_reason_phrase: true
      load_assignment:
        cluster_name: app
        endpoints:
          - lb_endpoints: &app
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 8081 } } }

    # The same app. It sees callers from other machines as 127.0.0.6, so that they do not pass for local ones.
    - name: app_remote
      connect_timeout: 130s
      circuit_breakers: *no_limits
      typed_extension_protocol_options: *same_protocol
      upstream_bind_config: &as_remote
        source_address: { address: 127.0.0.6, port_value: 0 }
        # The port is then chosen at the connect, as without a source address, and ports do not run out sooner.
        socket_options: [{ description: IP_BIND_ADDRESS_NO_PORT, level: 0, name: 24, int_value: 1 }]
      load_assignment: { cluster_name: app_remote, endpoints: [{ lb_endpoints: *app }] }

    # Envoy's way to its own control listener.
    - name: control
      connect_timeout: 1s
      load_assignment:
        cluster_name: control
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 9902 } } }

    # For the hooks that make Envoy close kept-alive connections.
    - name: admin
      connect_timeout: 1s
      load_assignment:
        cluster_name: admin
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 9901 } } }

    - name: registry
      type: STRICT_DNS
      dns_lookup_family: V4_PREFERRED
      # Traffic does not wait for a name server.
      wait_for_warm_on_init: false
      connect_timeout: 5s
      load_assignment:
        cluster_name: registry
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: localhost, port_value: 8848 } } }
