# A sidecar: Envoy takes the service's traffic on 8080 and hands it to the app on 8081.
# A request that the app cannot take goes to a sibling: another instance of the service. The app may then stop as
# soon as its own requests end, while Envoy stays up for the late callers.
#
# `lameduck config` wrote this file. Change its settings and write it again, so that later fixes reach you.
# Envoy's environment must have [INSTANCE_IP].
# To stop the app:
#
#   curl -X POST 127.0.0.1:9902/drain    # answers once the app may stop

# Envoy polls for endpoints only if it has a name. Any will do.
node: { id: sidecar, cluster: orders }

# For the listeners `hop` and `second_look`, which have no socket.
bootstrap_extensions:
  - name: envoy.bootstrap.internal_listener
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.bootstrap.internal_listener.v3.InternalListener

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
      # Small reads, so that a fast upload cannot fill the retry buffer before a crashed app is found out.
      per_connection_buffer_limit_bytes: 65536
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
                        # Only the gate may ask for a relay.
                        - remove: x-lameduck-relay
                        - remove: x-lameduck-waiting
                # With no connection (UF) or no host (UH), no app has seen the request, so the caller may retry it.
                local_reply_config:
                  mappers:
                    - filter: &unreachable { response_flag_filter: { flags: [UF, UH] } }
                      headers_to_add:
                        - &say_unreachable { header: { key: x-lameduck-refused, value: unreachable } }
                        - &say_retry { header: { key: retry-after, value: "1" } }
                route_config:
                  request_headers_to_remove: [x-lameduck-relay, x-lameduck-service]
                  virtual_hosts:
                    - name: app
                      domains: ["*"]
                      # The retry buffer, which would otherwise shrink with the reads.
                      request_body_buffer_limit: 1048576
                      response_headers_to_remove: [x-lameduck-hop-refused]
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

                        # What a cold app is spared. It still gets the request if no sibling takes it.
                        - match:
                            prefix: /
                            headers: [{ name: x-lameduck-relay, string_match: { exact: warmup } }]
                          request_body_buffer_limit: 16777216
                          # An app that copies headers to its own calls must not pass these on.
                          request_headers_to_remove: &own_headers [x-lameduck-peer, x-lameduck-relayed]
                          request_headers_to_add:
                            - &append_caller
                              header: { key: x-forwarded-for, value: "%DOWNSTREAM_DIRECT_REMOTE_ADDRESS_WITHOUT_PORT%" }
                          # An app that copies a refusal from its own upstream must not have the request sent again.
                          response_headers_to_remove: [x-lameduck-refused]
                          route:
                            cluster: hop_then_app
                            timeout: 0s
                            retry_policy:
                              retry_on: retriable-headers
                              # The cluster puts the name of the endpoint first, so an app cannot pass for the hop.
                              retriable_headers: &hop_refused
                                - { name: x-lameduck-hop-refused, string_match: { safe_regex: { regex: "hop:.+" } } }
                              retry_back_off: { base_interval: 0.001s }
                              retry_priority: &next_priority
                                name: envoy.retry_priorities.previous_priorities
                                typed_config:
                                  "@type": type.googleapis.com/envoy.extensions.retry.priority.previous_priorities.v3.PreviousPrioritiesConfig
                                  update_frequency: 1

                        # The gate is closed. Each time that no sibling takes the request, the gate sees it again.
                        - match: &relayed_by_gate
                            prefix: /
                            headers: [{ name: x-lameduck-relay, present_match: true }]
                          request_body_buffer_limit: 16777216
                          request_headers_to_add:
                            - *append_caller
                            - header: { key: x-lameduck-waiting, value: "%REQ(x-lameduck-relay)%" }
                          route:
                            cluster: second_look
                            timeout: 0s
                            retry_policy:
                              retry_on: retriable-headers
                              retriable_headers: [{ name: x-lameduck-hop-refused, present_match: true }]
                              # The gate paces these, and ends them after gate.stall_timeout.
                              num_retries: 10000
                              retry_back_off: { base_interval: 0.001s, max_interval: 0.02s }

                        # The paths of gate.bypass ask about this app, so no sibling may answer them. Envoy skips the gate
                        # for them, which spares the gate reading every request's path.
                        - match:
                            prefix: /actuator/
                            headers: [{ name: x-lameduck-peer, string_match: { safe_regex: { regex: '127\.0\.0\.1|::1' } } }]
                          typed_per_filter_config: &no_gate
                            lameduck: { "@type": type.googleapis.com/envoy.config.route.v3.FilterConfig, disabled: true }
                          request_headers_to_remove: *own_headers
                          request_headers_to_add:
                            - header: { key: x-forwarded-for, value: "%DOWNSTREAM_DIRECT_REMOTE_ADDRESS_WITHOUT_PORT%" }
                              append_action: ADD_IF_ABSENT
                          response_headers_to_remove: [x-lameduck-refused]
                          route: { cluster: app, timeout: 0s }
                        - match: { prefix: /actuator/ }
                          typed_per_filter_config: *no_gate
                          request_headers_to_remove: *own_headers
                          request_headers_to_add: [*append_caller]
                          response_headers_to_remove: [x-lameduck-refused]
                          route: { cluster: app_remote, timeout: 0s }

                        # A sibling sent this one, and will itself try another if the app has crashed.
                        # A drain closes the streams of a route named lameduck_stream… early, as it does WebSockets.
                        - name: lameduck_stream_relayed
                          match:
                            prefix: /
                            headers:
                              - &relayed { name: x-lameduck-relayed, present_match: true }
                              - &event_stream { name: accept, string_match: { contains: text/event-stream } }
                          request_headers_to_remove: *own_headers
                          request_headers_to_add: [*append_caller]
                          response_headers_to_remove: [x-lameduck-refused]
                          route: { cluster: app_remote, timeout: 0s }
                        - match: { prefix: /, headers: [*relayed] }
                          request_headers_to_remove: *own_headers
                          request_headers_to_add: [*append_caller]
                          response_headers_to_remove: [x-lameduck-refused]
                          route: { cluster: app_remote, timeout: 0s }

                        # The gate is open. If the app has crashed, every second attempt goes to a sibling.
                        - name: lameduck_stream_local
                          match:
                            prefix: /
                            headers:
                              - *event_stream
                              - &local { name: x-lameduck-peer, string_match: { safe_regex: { regex: '127\.0\.0\.1|::1' } } }
                          request_headers_to_remove: *own_headers
                          # The app sees a local caller's own address, so a local proxy's list stays as it is.
                          request_headers_to_add: &name_caller
                            - header: { key: x-forwarded-for, value: "%DOWNSTREAM_DIRECT_REMOTE_ADDRESS_WITHOUT_PORT%" }
                              append_action: ADD_IF_ABSENT
                          response_headers_to_remove: [x-lameduck-refused]
                          route: &covered_local
                            cluster: app_then_hop
                            timeout: 0s
                            retry_policy: &crash_cover
                              retry_on: connect-failure,reset-before-request,retriable-headers
                              retriable_headers: *hop_refused
                              # Together about 2 s, in which a stale list is read anew. The number is even, so that
                              # the last attempt is the app's, whose failure Envoy marks as one to retry.
                              num_retries: 16
                              retry_back_off: { base_interval: 0.001s, max_interval: 0.5s }
                              retry_priority: *next_priority
                        - name: lameduck_stream
                          match: { prefix: /, headers: [*event_stream] }
                          request_headers_to_remove: *own_headers
                          request_headers_to_add: [*append_caller]
                          response_headers_to_remove: [x-lameduck-refused]
                          route: &covered { cluster: app_remote_then_hop, timeout: 0s, retry_policy: *crash_cover }
                        - match: { prefix: /, headers: [*local] }
                          request_headers_to_remove: *own_headers
                          request_headers_to_add: *name_caller
                          response_headers_to_remove: [x-lameduck-refused]
                          route: *covered_local
                        - match: { prefix: / }
                          request_headers_to_remove: *own_headers
                          request_headers_to_add: [*append_caller]
                          response_headers_to_remove: [x-lameduck-refused]
                          route: *covered
                http_filters: &gate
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
                            gate: { starting: relay, unready: relay, draining: relay }
                            drain: { wait_with_sibling: 0s }
                            hooks:
                              serving: [{ cluster: admin, path: /healthcheck/ok, timeout: 1s }]
                              leaving: [{ cluster: admin, path: /healthcheck/fail, timeout: 1s }]
                            hot_restart: { cluster: control }
                            relay: { retry_buffer_mib: 16, second_look: true }
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                      suppress_envoy_headers: true

    # A retry cannot change its cluster, so this listener lets the siblings stand as one endpoint beside the app.
    - name: hop
      internal_listener: {}
      drain_type: MODIFY_ONLY
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: hop
                stream_idle_timeout: 0s
                max_request_headers_kb: 1024
                common_http_protocol_options: { max_headers_count: 10000 }
                http2_protocol_options: { max_concurrent_streams: 2147483647 }
                http_protocol_options:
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
                  ignore_http_11_upgrade:
                    - safe_regex: { regex: "[ -~]{0,8}|[ -~]{10,}" }
                    - safe_regex: { regex: "(?i)([^w]|w[^e]|we[^b]|web[^s]).*" }
                upgrade_configs: [{ upgrade_type: websocket }]
                proxy_100_continue: true
                server_header_transformation: PASS_THROUGH
                generate_request_id: false
                forward_client_cert_details: ALWAYS_FORWARD_ONLY
                # A refusal leaves here under a name of its own, which is taken out of every reply that comes in.
                local_reply_config: &unreachable_in_hop
                  mappers:
                    - filter: *unreachable
                      headers_to_add:
                        - *say_unreachable
                        - *say_retry
                        - header: { key: x-lameduck-hop-refused, value: unreachable }
                route_config:
                  virtual_hosts:
                    - name: siblings
                      domains: ["*"]
                      request_body_buffer_limit: 16777216
                      routes:
                        - match: { prefix: / }
                          request_headers_to_add: &count_the_hop
                            - header: { key: x-lameduck-relayed, value: "1%REQ(x-lameduck-relayed)%" }
                              append_action: OVERWRITE_IF_EXISTS_OR_ADD
                          response_headers_to_remove: [x-lameduck-hop-refused]
                          response_headers_to_add: &refusal_of_sibling
                            - header: { key: x-lameduck-hop-refused, value: "%RESP(x-lameduck-refused)%" }
                          route: &to_siblings
                            cluster: siblings
                            timeout: 0s
                            retry_policy:
                              # Each of these means that no app has seen the request.
                              retry_on: connect-failure,refused-stream,reset-before-request,retriable-headers
                              retriable_headers: [{ name: x-lameduck-refused, present_match: true }]
                              num_retries: 4
                              retry_back_off: { base_interval: 0.002s, max_interval: 0.02s }
                              host_selection_retry_max_attempts: 5
                              retry_host_predicate:
                                - name: envoy.retry_host_predicates.previous_hosts
                                  typed_config:
                                    "@type": type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
                              # Other lanes and cold siblings have lower priorities, whose turn comes after three attempts.
                              retry_priority:
                                name: envoy.retry_priorities.previous_priorities
                                typed_config:
                                  "@type": type.googleapis.com/envoy.extensions.retry.priority.previous_priorities.v3.PreviousPrioritiesConfig
                                  update_frequency: 3
                http_filters:
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                      suppress_envoy_headers: true

    # A retry does not pass the gate, so the gate stands here once more. It sends the request to a sibling, holds it,
    # or lets it in if the app is back.
    - name: second_look
      internal_listener: {}
      drain_type: MODIFY_ONLY
      # Envoy sees a caller leave only once it has read the whole body, and 1.36 holds no more of one than this.
      per_connection_buffer_limit_bytes: 16777216
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: second_look
                stream_idle_timeout: 0s
                max_request_headers_kb: 1024
                common_http_protocol_options: { max_headers_count: 10000 }
                http2_protocol_options: { max_concurrent_streams: 2147483647 }
                http_protocol_options:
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
                  ignore_http_11_upgrade:
                    - safe_regex: { regex: "[ -~]{0,8}|[ -~]{10,}" }
                    - safe_regex: { regex: "(?i)([^w]|w[^e]|we[^b]|web[^s]).*" }
                upgrade_configs: [{ upgrade_type: websocket }]
                proxy_100_continue: true
                server_header_transformation: PASS_THROUGH
                generate_request_id: false
                forward_client_cert_details: ALWAYS_FORWARD_ONLY
                local_reply_config: *unreachable_in_hop
                route_config:
                  request_headers_to_remove: [x-lameduck-relay, x-lameduck-waiting, x-lameduck-peer]
                  virtual_hosts:
                    - name: siblings_or_app
                      domains: ["*"]
                      request_body_buffer_limit: 16777216
                      routes:
                        - match: *relayed_by_gate
                          request_headers_to_add: *count_the_hop
                          response_headers_to_remove: [x-lameduck-hop-refused]
                          response_headers_to_add: *refusal_of_sibling
                          route: *to_siblings
                        - name: lameduck_stream_local
                          match: { prefix: /, headers: [*event_stream, *local] }
                          request_headers_to_remove: *own_headers
                          response_headers_to_remove: [x-lameduck-refused, x-lameduck-hop-refused]
                          route: { cluster: app, timeout: 0s }
                        - name: lameduck_stream
                          match: { prefix: /, headers: [*event_stream] }
                          request_headers_to_remove: *own_headers
                          response_headers_to_remove: [x-lameduck-refused, x-lameduck-hop-refused]
                          route: { cluster: app_remote, timeout: 0s }
                        - name: local
                          match: { prefix: /, headers: [*local] }
                          request_headers_to_remove: *own_headers
                          response_headers_to_remove: [x-lameduck-refused, x-lameduck-hop-refused]
                          route: { cluster: app, timeout: 0s }
                        - name: remote
                          match: { prefix: /, headers: [] }
                          request_headers_to_remove: *own_headers
                          response_headers_to_remove: [x-lameduck-refused, x-lameduck-hop-refused]
                          route: { cluster: app_remote, timeout: 0s }
                http_filters: *gate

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

    - name: app_then_hop
      connect_timeout: 130s
      circuit_breakers: *no_limits
      typed_extension_protocol_options: &with_hop
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          http_filters:
            - name: envoy.filters.http.header_mutation
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
                mutations:
                  # A retry goes by a reply's headers alone, so they must show whether the app or the hop sent it.
                  response_mutations:
                    - append:
                        header:
                          key: x-lameduck-hop-refused
                          value: "%UPSTREAM_METADATA(lameduck:endpoint)%:%RESP(x-lameduck-hop-refused)%"
                        append_action: OVERWRITE_IF_EXISTS
            - name: envoy.filters.http.upstream_codec
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec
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
        cluster_name: app_then_hop
        endpoints: &app_then_hop
          - lb_endpoints: *app
          - priority: 1
            lb_endpoints: &hop
              - endpoint: { address: { envoy_internal_address: { server_listener_name: hop } } }
                metadata: { filter_metadata: { lameduck: { endpoint: hop } } }

    - name: app_remote_then_hop
      connect_timeout: 130s
      circuit_breakers: *no_limits
      typed_extension_protocol_options: *with_hop
      upstream_bind_config: *as_remote
      load_assignment: { cluster_name: app_remote_then_hop, endpoints: *app_then_hop }

    - name: hop_then_app
      connect_timeout: 130s
      circuit_breakers: *no_limits
      typed_extension_protocol_options: *with_hop
      upstream_bind_config: *as_remote
      load_assignment:
        cluster_name: hop_then_app
        endpoints:
          - lb_endpoints: *hop
          - { priority: 1, lb_endpoints: *app }

    - name: second_look
      connect_timeout: 130s
      circuit_breakers: *no_limits
      typed_extension_protocol_options: *same_protocol
      load_assignment:
        cluster_name: second_look
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { envoy_internal_address: { server_listener_name: second_look } } }

    # The service's callable instances, less this one. The control listener holds each poll until they change.
    - name: siblings
      type: EDS
      # A sibling's Envoy accepts at once however busy its app is, and a failed connect is tried elsewhere.
      connect_timeout: 1s
      circuit_breakers: *no_limits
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
          no_traffic_interval: 1s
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
      eds_cluster_config:
        eds_config:
          # Listeners start after clusters, so there is no answer to wait for.
          initial_fetch_timeout: 0.001s
          api_config_source:
            api_type: REST
            transport_api_version: V3
            cluster_names: [control]
            refresh_delay: 0.05s
            # Longer than the 20 s for which a poll is held.
            request_timeout: 30s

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
