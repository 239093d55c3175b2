# Names the objects. Default: the release's name, followed by -controller-manager unless it has that.
fullnameOverride: ""
# Labels for every object and for the pods. No selector uses them.
commonLabels: {}

image:
  # No image is published: build one from the Dockerfile, and name it here.
  repository: controller-manager
  # Default: the chart's appVersion, unless there is a digest.
  tag: ""
  # Such as sha256:0123…. It decides which image runs, whatever the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2

# Log what would change. The role can only read, and there are no webhooks or Leases.
dryRun: false

podgroup:
  enabled: true
  schedulerNames: [volcano]
  inheritOwnerAnnotations: true
  # Further types of owner that give a group its size, queue and annotations, such as
  # workflows.argoproj.io. The role may then read them.
  ownerKinds: []

hypernode:
  enabled: true
  # The entries of networkTopologyDiscovery.
  discovery: []
  # Or NAMESPACE/NAME of a ConfigMap that has them, such as
  # volcano-system/volcano-controller-configmap.
  existingConfigMap: ""
  # The Secrets that an existing ConfigMap refers to, each as NAMESPACE/NAME.
  existingSecrets: []
  # The text of a topology.conf or of ibnetdiscover's output, which appears at
  # /etc/controller-manager/topology. Use --set-file.
  topologyFile: ""

volcano:
  # Also run job, queue, gc, cronjob, jobflow, jobtemplate and colocation-config. Switch Volcano's own
  # controller manager off first: see docs/migrating.md.
  enabled: false
  # Those of the seven to leave out.
  except: []

cloud:
  # static, aws or hetzner. Without one, neither cloud controller runs.
  provider: ""
  node:
    enabled: true
  lifecycle:
    enabled: true
  # For static: the inventory's instances, as in docs/cloud-node.md. Unknown keys are refused.
  instances: []
  # For aws: the text of the INI file.
  config: ""
  # A Secret whose keys become environment variables, such as HCLOUD_TOKEN.
  credentialsSecret: ""
  # With a provider, add to tolerations the taints that the nodes of a new cluster have.
  bootstrapTolerations: true

poolCoordinator:
  enabled: true
  nodeAliveTimeout: 40s
  minAliveRatio: 0.35
  evictorUsers:
    - system:serviceaccount:kube-system:node-controller
    - system:kube-controller-manager
  # Keep protected pods in their Services while their node is cut off. See docs/pool-coordinator.md.
  keepEndpointsReady: false

nodepoolLabel:
  enabled: true
  # A Secret with the key kubeconfig, if the Machines are in another cluster.
  managementKubeconfigSecret: ""
  # Default: all.
  managementNamespace: ""
  # once or continuous.
  sync: once

webhooks:
  enabled: true
  port: 9443
  certManager:
    # Take the certificate from cert-manager. Otherwise the manager makes its own.
    enabled: false
    # Default: a self-signed Issuer that the chart creates.
    issuerRef: {}

leaderElection:
  # One Lease for all controllers, to share with a Go process that this release replaces whole.
  resourceName: ""

metrics:
  port: 8081
  # Labels for the ServiceMonitor and PrometheusRule, by which a Prometheus selects them.
  labels: {}
  serviceMonitor: false
  alerts: false
  # A ConfigMap with the label that Grafana's sidecar looks for.
  dashboard: false

# Both are needed where no node is initialised yet, so that there is no pod or Service network.
hostNetwork: false
apiServer:
  host: ""
  port: 6443
# Default: Default, which is the node's resolver, with hostNetwork or a provider other than
# static, and otherwise ClusterFirst.
dnsPolicy: ""
dnsConfig: {}

resources:
  requests:
    cpu: 20m
    memory: 64Mi
  limits:
    memory: 256Mi

tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
  - {key: node.kubernetes.io/network-unavailable, operator: Exists, effect: NoSchedule}
  - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule}
nodeSelector:
  kubernetes.io/os: linux
# Default: replicas prefer different nodes.
affinity: {}
# One without a labelSelector counts this release's pods.
topologySpreadConstraints: []
# On GKE, a namespace other than kube-system needs a quota for it. See docs/installing.md.
priorityClassName: system-cluster-critical
# Keep it 30 s above --graceful-shutdown-timeout, which is 10 s.
terminationGracePeriodSeconds: 40

serviceAccount:
  # With false, the roles are bound to an existing ServiceAccount in the release's namespace.
  create: true
  # Default, if it is created: the name of the other objects.
  name: ""
serviceAccountAnnotations: {}
podLabels: {}
podAnnotations: {}
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
