apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
clusterDomain: cluster.local
clusterDNS: [10.99.0.1]
# Only the node's own network reaches it.
authentication: { anonymous: { enabled: true }, webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
# The machine is somebody else's: change none of its settings, and do not judge its swap, disk or memory.
protectKernelDefaults: true
oomScoreAdj: 0
enforceNodeAllocatable: []
failSwapOn: false
imageGCHighThresholdPercent: 100
evictionHard: { memory.available: 1Mi }
