# The name of the chart's objects. The default is the release name followed by -controller-manager,
# or just the release name if it already contains controller-manager.
fullnameOverride: ""
# Labels to add to every object and to the pods. They are not used in selectors.
commonLabels: {}

image:
  # No image is published. Build one from the Dockerfile, and set its repository here.
  repository: controller-manager
  # The default is the chart's appVersion, or no tag if a digest is set.
  tag: ""
  # An image digest, such as sha256:0123…. It takes precedence over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2

# Only log what the manager would change. A dry run has a read-only role, at most one replica, and
# no webhooks or Leases.
dryRun: false

# Creates PodGroups for ordinary pods. See docs/podgroup.md.
podgroup:
  enabled: true
  # Only pods with one of these values in spec.schedulerName get a PodGroup.
  schedulerNames: [volcano]
  # Take a PodGroup's size, queue and annotations from the pod's workload.
  inheritOwnerAnnotations: true
  # Additional owner types from which a PodGroup takes its size, queue and annotations, such as
  # workflows.argoproj.io. The manager's role gets read access to these types.
  ownerKinds: []

# Discovers the network topology as HyperNodes. See docs/hypernode.md.
hypernode:
  enabled: true
  # The discovery sources, in the format of Volcano's networkTopologyDiscovery list.
  discovery: []
  # Instead of discovery, the NAMESPACE/NAME of an existing ConfigMap with the sources, such as
  # volcano-system/volcano-controller-configmap.
  existingConfigMap: ""
  # The Secrets that the existing ConfigMap refers to, each as NAMESPACE/NAME. The manager's role
  # gets read access to them.
  existingSecrets: []
  # The contents of a Slurm topology.conf, or the output of ibnetdiscover. Set it with --set-file.
  # The chart mounts it at /etc/controller-manager/topology.
  topologyFile: ""

volcano:
  # Also run the controllers job, queue, gc, cronjob, jobflow, jobtemplate and colocation-config.
  # Switch off Volcano's controller manager first. See docs/migrating.md.
  enabled: false
  # Any of these seven controllers that should not run.
  except: []

# Initialises new Nodes (node), and deletes Nodes whose instance is gone (lifecycle).
cloud:
  # static, aws or hetzner. If this is empty, neither of the two cloud controllers runs.
  provider: ""
  node:
    enabled: true
  lifecycle:
    enabled: true
  # For static: the list of instances in the inventory. See docs/cloud-providers.md. Unknown keys are
  # rejected.
  instances: []
  # For aws: the contents of the --cloud-config file, in INI format.
  config: ""
  # The name of a Secret whose keys become environment variables, such as HCLOUD_TOKEN.
  credentialsSecret: ""
  # If a provider is set, also tolerate the taints that the nodes of a new cluster have.
  bootstrapTolerations: true

# Keeps pods on edge nodes that are cut off. See docs/pool-coordinator.md.
poolCoordinator:
  enabled: true
  # A node counts as alive if its Lease was renewed within this time.
  nodeAliveTimeout: 40s
  # If a smaller share of a pool's nodes is alive, the pool's link is considered to be down.
  minAliveRatio: 0.35
  # The users that perform Kubernetes' taint-based evictions. The webhook checks only their
  # deletions.
  evictorUsers:
    - system:serviceaccount:kube-system:node-controller
    - system:kube-controller-manager
  # Keep protected pods in their Services while their node is cut off. See docs/pool-coordinator.md.
  keepEndpointsReady: false

# Labels Nodes with their NodePool. See docs/nodepool-label.md.
nodepoolLabel:
  enabled: true
  # If the Machines are in another cluster: the name of a Secret with a kubeconfig for that cluster,
  # under the key kubeconfig.
  managementKubeconfigSecret: ""
  # The namespace of the Machines. The default is all namespaces.
  managementNamespace: ""
  # once applies a Machine's labels and taints to its Node a single time. continuous also applies
  # later edits.
  sync: once

webhooks:
  enabled: true
  port: 9443
  certManager:
    # Get the webhook certificate from cert-manager. Otherwise the manager creates and renews it.
    enabled: false
    # By default, the chart creates a self-signed Issuer.
    issuerRef: {}

leaderElection:
  # Use one Lease with this name for all controllers, instead of one Lease for each. Set it to share
  # the Lease of a program that this release replaces completely.
  resourceName: ""

metrics:
  port: 8081
  # Labels for the ServiceMonitor and the PrometheusRule, so that your Prometheus selects them.
  labels: {}
  # Create a ServiceMonitor for the Prometheus operator.
  serviceMonitor: false
  # Create a PrometheusRule with the alerts in docs/operating.md.
  alerts: false
  # Create a ConfigMap with the Grafana dashboard, labelled so that Grafana's sidecar loads it.
  dashboard: false

# Set both hostNetwork and apiServer.host if no node is initialised yet, because such a cluster has
# no pod network or Service network.
hostNetwork: false
apiServer:
  host: ""
  port: 6443
# If this is empty, the policy is Default (the node's resolver) with hostNetwork or with a provider
# other than static. Otherwise it is ClusterFirst.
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
# By default, the replicas prefer to run on different nodes.
affinity: {}
# A constraint without a labelSelector gets a selector for this release's pods.
topologySpreadConstraints: []
# On GKE, this class needs a ResourceQuota in any namespace other than kube-system. See
# docs/installing.md.
priorityClassName: system-cluster-critical
# Keep this 30 s longer than --graceful-shutdown-timeout, which is 10 s by default.
terminationGracePeriodSeconds: 40

serviceAccount:
  # If false, the roles are bound to an existing ServiceAccount in the release's namespace.
  create: true
  # Required if create is false. Otherwise the default is the name of the chart's other objects.
  name: ""
serviceAccountAnnotations: {}
podLabels: {}
podAnnotations: {}
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
