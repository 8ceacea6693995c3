# A gateway that finds its services in the registry, and tries another instance when one refuses or is gone.
# Each service takes one route and one cluster, named as the service is in the registry.
#
# `lameduck config` wrote this file. Change its settings and write it again, so that later fixes reach you.

# Envoy polls for endpoints only if it has a name. Any will do.
node: { id: gateway, cluster: gateway }

admin:
  address:
    socket_address: { address: 127.0.0.1, port_value: 9901 }

static_resources:
  listeners:
    # No request on this listener passes through the module.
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
                route_config:
                  # An instance without a sidecar may copy this into its reply, which would be sent again.
                  request_headers_to_remove: [x-lameduck-refused]
                  request_headers_to_add:
                    - header: { key: x-forwarded-for, value: "%DOWNSTREAM_DIRECT_REMOTE_ADDRESS_WITHOUT_PORT%" }
                  virtual_hosts:
                    - name: services
                      domains: ["*"]
                      # A request can be sent again only while its body fits in here.
                      request_body_buffer_limit: 16777216
                      routes:
                        - match: { prefix: /payments/ }
                          route: { cluster: payments, prefix_rewrite: /, timeout: 0s }
                        - match: { prefix: / }
                          route: { cluster: orders, timeout: 0s }
                      retry_policy:
                        # Each of these means that no app has seen the request, so a POST is safe too.
                        retry_on: connect-failure,refused-stream,reset-before-request,retriable-headers
                        retriable_headers: [{ name: x-lameduck-refused, present_match: true }]
                        # Together about 2 s, in which a stale list is read anew.
                        num_retries: 12
                        retry_back_off: { base_interval: 0.01s, max_interval: 0.5s }
                        host_selection_retry_max_attempts: 5
                        retry_host_predicate:
                          - name: envoy.retry_host_predicates.previous_hosts
                            typed_config:
                              "@type": type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
                http_filters:
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                      suppress_envoy_headers: true

    # Envoy polls this listener of its own for each service's instances. A poll is held until they change.
    - name: discovery
      address:
        socket_address: { address: 127.0.0.1, port_value: 9902 }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: discovery
                # The guard then sees the socket's address, whatever X-Forwarded-For says.
                use_remote_address: true
                http_protocol_options:
                  accept_http_10: true
                  default_host_for_http_10: localhost
                  ignore_http_11_upgrade: [{ safe_regex: { regex: .* } }]
                route_config: {}
                http_filters:
                  # The module reads no bodies, which keeps a gate cheap. This hands it the body of a poll.
                  - name: envoy.filters.http.lua
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
                      default_source_code:
                        inline_string: |
                          function envoy_on_request(request)
                            local body = request:headers():get(":path") == "/v3/discovery:endpoints" and request:body()
                            if body then
                              -- Envoy's list of its extensions is 75 KB, which a held poll would keep twice.
                              local poll = body:getBytes(0, body:length()):gsub('"extensions":%b[]', '"extensions":[]')
                              request:streamInfo():dynamicMetadata():set("lameduck", "poll", poll)
                              body:setBytes("")
                            end
                          end
                  - name: lameduck
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
                      config:
                        name: discovery
                        # Should a VM ever trap, the next request builds a new one.
                        failure_policy: FAIL_RELOAD
                        vm_config:
                          vm_id: lameduck
                          runtime: envoy.wasm.runtime.v8
                          code: { local: { filename: dist/lameduck.wasm } }
                        configuration:
                          "@type": type.googleapis.com/google.protobuf.Struct
                          value:
                            role: discovery
                            registry: { kind: nacos, cluster: registry }
                            discovery: { interval: 500ms }
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                      suppress_envoy_headers: true

  clusters:
    - name: orders
      type: EDS
      # An instance's Envoy accepts at once however busy its app is, and a failed connect is tried elsewhere.
      connect_timeout: 1s
      eds_cluster_config: &from_registry
        eds_config:
          # Listeners start after clusters, so there is no answer to wait for.
          initial_fetch_timeout: 0.001s
          api_config_source:
            api_type: REST
            transport_api_version: V3
            cluster_names: [discovery]
            refresh_delay: 0.05s
            # Longer than the 20 s for which a poll is held.
            request_timeout: 30s
      circuit_breakers: &limits
        thresholds:
          - max_connections: 100000
            max_pending_requests: 100000
            max_requests: 100000
            # By default only 3 retries may be under way at once, and a closing gate refuses many more. The floor
            # does the work, because a request that waits for its retry is not among those that the percentage counts.
            retry_budget: { budget_percent: { value: 100 }, min_retry_concurrency: 4096 }
      # One refusal or failed connection takes an instance out for 2 s, unless it is the last.
      outlier_detection: &out_of_rotation
        consecutive_5xx: 1
        max_ejection_percent: 99
        base_ejection_time: 2s
        max_ejection_time: 2s
        interval: 1s
        enforcing_success_rate: 0
      typed_extension_protocol_options: &to_instances
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          http_filters:
            - name: envoy.filters.http.header_mutation
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
                mutations:
                  # Names the service that the entry is for, if it has a sidecar. One of another service refuses.
                  request_mutations:
                    - remove: x-lameduck-service
                    - append: { header: { key: x-lameduck-service, value: "%UPSTREAM_METADATA(lameduck:service)%" } }
            - name: envoy.filters.http.upstream_codec
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec
          # Of all replies, only a refusal counts against an instance. An app's own errors do not.
          outlier_detection:
            error_matcher:
              http_response_headers_match: { headers: [{ name: x-lameduck-refused, present_match: true }] }
          common_http_protocol_options:
            # Below any server's keep-alive, or a request could meet a connection that the server is closing.
            idle_timeout: 0.4s
            # New requests then leave a connection whose peer has vanished. Pings would cut open ones when they are late.
            max_connection_duration: 1s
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
      # An entry that says that it has a sidecar is used only while a sidecar of its service answers at its address.
      health_checks: &identify
        - interval: 1s
          no_traffic_interval: 5s
          unhealthy_interval: 0.25s
          unhealthy_edge_interval: 0.25s
          timeout: 3s
          unhealthy_threshold: 1
          healthy_threshold: 1
          http_health_check:
            host: localhost
            path: /
            method: OPTIONS
            request_headers_to_add:
              - header: { key: x-lameduck-identify, value: "1" }
              - header: { key: x-lameduck-service, value: "%UPSTREAM_METADATA(lameduck:service)%" }
              # An older sidecar then answers by itself.
              - header: { key: x-lameduck-relayed, value: check }
            # `lameduck-sidecar`, in hexadecimal.
            receive: [{ text: 6c616d656475636b2d73696465636172 }]
      ignore_health_on_host_removal: true
      common_lb_config: &no_panic
        # By default, Envoy tries the failed ones too once they are many.
        healthy_panic_threshold: { value: 0 }
        ignore_new_hosts_until_first_hc: true
        # By default, the workers hear of a check's result a second late.
        update_merge_window: 0s

    - name: payments
      type: EDS
      connect_timeout: 1s
      eds_cluster_config: *from_registry
      circuit_breakers: *limits
      outlier_detection: *out_of_rotation
      typed_extension_protocol_options: *to_instances
      health_checks: *identify
      ignore_health_on_host_removal: true
      common_lb_config: *no_panic

    # Each service holds one poll, and the default limit is 1,024.
    - name: discovery
      connect_timeout: 1s
      load_assignment:
        cluster_name: discovery
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 9902 } } }
      circuit_breakers: *limits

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
