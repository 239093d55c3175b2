{{/*
The RBAC rules for the enabled controllers: those that `controller-manager --print-requirements`
lists, and access to the Secrets that discovery refers to. Rules without a namespace are
cluster-wide.
*/}}
{{- define "cm.rules" -}}
{{- $v := .Values -}}
{{- $own := .Release.Namespace | quote -}}
{{- $enabled := include "cm.controllers" . | splitList "," -}}
rules:
  - {group: "", resources: [events], verbs: [create, patch]}
{{- if $v.podgroup.enabled }}
  - {group: "", resources: [pods], verbs: [get, list, watch, patch]}
  - {group: apps, resources: [replicasets, statefulsets, daemonsets], verbs: [get, list, watch]}
  - {group: batch, resources: [jobs], verbs: [get, list, watch]}
  - {group: scheduling.volcano.sh, resources: [podgroups], verbs: [get, list, watch, create, patch, delete]}
  - {group: scheduling.volcano.sh, resources: [queues], verbs: [list]}
  {{- range $v.podgroup.ownerKinds }}
  {{- $name := splitn "." 2 . }}
  - {group: {{ $name._1 | quote }}, resources: [{{ $name._0 | quote }}], verbs: [get, list, watch]}
  {{- end }}
{{- end }}
{{- if $v.hypernode.enabled }}
  - {group: "", resources: [nodes], verbs: [list, watch]}
  - {group: topology.volcano.sh, resources: [hypernodes], verbs: [list, watch, create, patch, delete]}
  - {group: topology.volcano.sh, resources: [hypernodes/status], verbs: [patch]}
  {{- $map := include "cm.discoveryConfigMap" . }}
  - {namespace: {{ dir $map | quote }}, group: "", resources: [configmaps], names: [{{ base $map | quote }}], verbs: [list, watch]}
  {{- range $v.hypernode.existingSecrets }}
  - {namespace: {{ dir . | quote }}, group: "", resources: [secrets], names: [{{ base . | quote }}], verbs: [get]}
  {{- end }}
  {{- range $entry := $v.hypernode.discovery }}
  {{- with and $entry.enabled (dig "credentials" "secretRef" "" $entry) }}
  - {namespace: {{ .namespace | default (dir $map) | quote }}, group: "", resources: [secrets], names: [{{ required "each credentials.secretRef in hypernode.discovery needs a name" .name | quote }}], verbs: [get]}
  {{- end }}
  {{- end }}
{{- end }}
{{- if has "job" $enabled }}
  - {group: batch.volcano.sh, resources: [jobs], verbs: [get, list, watch, update]}
  - {group: batch.volcano.sh, resources: [jobs/status], verbs: [patch]}
  - {group: batch.volcano.sh, resources: [jobs/finalizers], verbs: [update]}
  - {group: bus.volcano.sh, resources: [commands], verbs: [list, watch, delete]}
  - {group: scheduling.volcano.sh, resources: [podgroups], verbs: [get, list, watch, create, patch, delete]}
  - {group: scheduling.volcano.sh, resources: [queues], verbs: [list, watch]}
  - {group: scheduling.k8s.io, resources: [priorityclasses], verbs: [list, watch]}
  - {group: "", resources: [pods], verbs: [get, list, watch, create, patch, delete]}
  - {group: "", resources: [persistentvolumeclaims], verbs: [get, create]}
  - {group: "", resources: [configmaps, secrets], verbs: [get, create, update, delete]}
  - {group: "", resources: [services], verbs: [get, create, delete]}
  - {group: networking.k8s.io, resources: [networkpolicies], verbs: [get, create, delete]}
{{- end }}
{{- if has "queue" $enabled }}
  - {group: scheduling.volcano.sh, resources: [queues], verbs: [get, list, watch, patch]}
  - {group: scheduling.volcano.sh, resources: [queues/status], verbs: [patch]}
  - {group: scheduling.volcano.sh, resources: [podgroups], verbs: [list, watch]}
  - {group: bus.volcano.sh, resources: [commands], verbs: [list, watch, delete]}
{{- end }}
{{- if has "gc" $enabled }}
  - {group: batch.volcano.sh, resources: [jobs], verbs: [list, watch, delete]}
  - {group: flow.volcano.sh, resources: [jobflows], verbs: [get]}
{{- end }}
{{- if has "cronjob" $enabled }}
  - {group: batch.volcano.sh, resources: [cronjobs], verbs: [get, list, watch]}
  - {group: batch.volcano.sh, resources: [cronjobs/status], verbs: [patch]}
  - {group: batch.volcano.sh, resources: [cronjobs/finalizers], verbs: [update]}
  - {group: batch.volcano.sh, resources: [jobs], verbs: [get, list, watch, create, delete]}
{{- end }}
{{- if has "jobflow" $enabled }}
  - {group: flow.volcano.sh, resources: [jobflows, jobtemplates], verbs: [get, list, watch]}
  - {group: flow.volcano.sh, resources: [jobflows/status], verbs: [patch]}
  - {group: flow.volcano.sh, resources: [jobflows/finalizers], verbs: [update]}
  - {group: batch.volcano.sh, resources: [jobs], verbs: [list, watch, create, delete]}
{{- end }}
{{- if has "jobtemplate" $enabled }}
  - {group: flow.volcano.sh, resources: [jobtemplates], verbs: [list, watch]}
  - {group: flow.volcano.sh, resources: [jobtemplates/status], verbs: [patch]}
  - {group: batch.volcano.sh, resources: [jobs], verbs: [list, watch]}
{{- end }}
{{- if has "colocation-config" $enabled }}
  - {group: config.volcano.sh, resources: [colocationconfigurations], verbs: [list, watch]}
  - {group: "", resources: [pods], verbs: [get, list, watch, patch]}
{{- end }}
{{- if has "cloud-node" $enabled }}
  - {group: "", resources: [nodes], verbs: [list, watch, patch]}
  - {group: "", resources: [nodes/status], verbs: [patch]}
{{- end }}
{{- if has "cloud-node-lifecycle" $enabled }}
  - {group: "", resources: [nodes], verbs: [get, list, watch, patch, delete]}
{{- end }}
{{- if $v.poolCoordinator.enabled }}
  - {group: "", resources: [nodes], verbs: [get, list, watch, patch]}
  - {group: "", resources: [nodes/status], verbs: [patch]}
  - {group: "", resources: [pods], verbs: [get, list, watch, patch, delete]}
  - {namespace: kube-node-lease, group: coordination.k8s.io, resources: [leases], verbs: [get, list, watch]}
  {{- if $v.poolCoordinator.keepEndpointsReady }}
  - {group: discovery.k8s.io, resources: [endpointslices], verbs: [list, watch, patch]}
  {{- end }}
{{- end }}
{{- if $v.nodepoolLabel.enabled }}
  - {group: "", resources: [nodes], verbs: [list, watch, patch]}
  {{- if not $v.nodepoolLabel.managementKubeconfigSecret }}
  - {namespace: {{ $v.nodepoolLabel.managementNamespace | quote }}, group: cluster.x-k8s.io, resources: [machines], verbs: [list, watch]}
  {{- end }}
{{- end }}
{{- if not $v.dryRun }}
  {{- $leases := list }}
  {{- range $enabled }}
  {{- $leases = append $leases ($v.leaderElection.resourceName | default (printf "controller-manager-%s" .)) }}
  {{- end }}
  - {namespace: {{ $own }}, group: coordination.k8s.io, resources: [leases], verbs: [create]}
  - {namespace: {{ $own }}, group: coordination.k8s.io, resources: [leases], names: {{ uniq $leases | toJson }}, verbs: [get, update]}
{{- end }}
{{- if eq (include "cm.certificate" .) "self-managed" }}
  - {namespace: {{ $own }}, group: "", resources: [secrets], verbs: [create]}
  - {namespace: {{ $own }}, group: "", resources: [secrets], names: [{{ include "cm.name" . }}-tls], verbs: [get, patch]}
  - group: admissionregistration.k8s.io
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    names: [{{ include "cm.clusterName" . }}]
    verbs: [get, patch]
{{- end }}
{{- end -}}
