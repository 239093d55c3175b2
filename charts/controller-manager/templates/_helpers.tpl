{{/* Short enough for a Service, and for the suffixes that other objects add. */}}
{{- define "cm.name" -}}
{{- $name := ternary .Release.Name (printf "%s-controller-manager" .Release.Name) (contains "controller-manager" .Release.Name) -}}
{{- if gt (len $name) 50 -}}
{{- $name = printf "%s-%s" (trunc 41 $name | trimSuffix "-") (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name | replace "." "-" -}}
{{- end -}}

{{/* For objects outside the release's namespace, where another release may have the same name. */}}
{{- define "cm.clusterName" -}}
{{ include "cm.name" . }}.{{ .Release.Namespace }}
{{- end -}}

{{- define "cm.selector" -}}
app.kubernetes.io/name: controller-manager
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "cm.labels" -}}
{{ include "cm.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* The enabled controllers, comma-separated. */}}
{{- define "cm.controllers" -}}
{{- $v := .Values -}}
{{- $hasCloud := ne $v.cloud.provider "" -}}
{{- $names := list
  (ternary "podgroup" "" $v.podgroup.enabled)
  (ternary "hypernode" "" $v.hypernode.enabled)
  (ternary "cloud-node" "" (and $hasCloud $v.cloud.node.enabled))
  (ternary "cloud-node-lifecycle" "" (and $hasCloud $v.cloud.lifecycle.enabled))
  (ternary "pool-coordinator" "" $v.poolCoordinator.enabled)
  (ternary "nodepool-label" "" $v.nodepoolLabel.enabled) -}}
{{- /* An upgrade with --reuse-values may have no such value. */ -}}
{{- $volcano := $v.volcano | default dict -}}
{{- range list "job" "queue" "gc" "cronjob" "jobflow" "jobtemplate" "colocation-config" -}}
{{- if and $volcano.enabled (not (has . ($volcano.except | default list))) -}}
{{- $names = append $names . -}}
{{- end -}}
{{- end -}}
{{- compact $names | join "," | required "no controller is enabled" -}}
{{- end -}}

{{/* Empty if there is no webhook server, and otherwise where its certificate comes from. */}}
{{- define "cm.certificate" -}}
{{- $v := .Values -}}
{{- if and $v.webhooks.enabled (not $v.dryRun) (or $v.podgroup.enabled $v.hypernode.enabled $v.poolCoordinator.enabled) -}}
{{- ternary "cert-manager" "self-managed" $v.webhooks.certManager.enabled -}}
{{- end -}}
{{- end -}}

{{/* NAMESPACE/NAME of the discovery configuration. */}}
{{- define "cm.discoveryConfigMap" -}}
{{- if and .Values.hypernode.existingConfigMap .Values.hypernode.discovery -}}
{{- fail "set hypernode.discovery or hypernode.existingConfigMap, not both" -}}
{{- end -}}
{{- .Values.hypernode.existingConfigMap | default (printf "%s/%s-discovery" .Release.Namespace (include "cm.name" .)) -}}
{{- end -}}
