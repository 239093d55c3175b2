{{/* After an upgrade with --reuse-values, values that the old chart lacked are unset, so the
templates must supply defaults for them. */}}

{{/* The base name of all objects. At most 50 characters, which suits a Service and leaves room
for suffixes. */}}
{{- define "cm.name" -}}
{{- $name := ternary .Release.Name (printf "%s-controller-manager" .Release.Name) (contains "controller-manager" .Release.Name) -}}
{{- if gt (len $name) 50 -}}
{{- $name = printf "%s-%s" (trunc 41 $name | trimSuffix "-") (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- .Values.fullnameOverride | default $name | replace "." "-" -}}
{{- end -}}

{{- define "cm.createsAccount" -}}
{{- if dig "create" true (.Values.serviceAccount | default dict) }}true{{ end -}}
{{- end -}}

{{- define "cm.account" -}}
{{- $name := (.Values.serviceAccount | default dict).name -}}
{{- if not (include "cm.createsAccount" .) -}}
{{- $_ := required "serviceAccount.create=false needs serviceAccount.name" $name -}}
{{- if .Values.serviceAccountAnnotations -}}
{{- fail "serviceAccountAnnotations cannot be set on an existing ServiceAccount: annotate it yourself" -}}
{{- end -}}
{{- end -}}
{{- $name | default (include "cm.name" .) -}}
{{- end -}}

{{- define "cm.image" -}}
{{- $image := .Values.image -}}
{{- $tag := $image.tag | default (ternary .Chart.AppVersion "" (empty $image.digest)) -}}
{{- $image.repository }}{{ with $tag }}:{{ . }}{{ end }}{{ with $image.digest }}@{{ . }}{{ end -}}
{{- end -}}

{{/* The name for objects outside the release's namespace. It includes the namespace, because a
release in another namespace may have the same name. */}}
{{- define "cm.clusterName" -}}
{{ include "cm.name" . }}.{{ .Release.Namespace }}
{{- end -}}

{{- define "cm.selector" -}}
app.kubernetes.io/name: controller-manager
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "cm.labels" -}}
{{ include "cm.labelsWith" (list . dict) }}
{{- end -}}

{{/* An object's labels. Takes a list: the root context, and labels that override commonLabels. */}}
{{- define "cm.labelsWith" -}}
{{- $root := first . -}}
{{- $own := include "cm.selector" $root | fromYaml -}}
{{- $_ := set $own "app.kubernetes.io/managed-by" $root.Release.Service -}}
{{- range $value := list "commonLabels" "podLabels" -}}
{{- range $key, $_ := get $root.Values $value | default dict -}}
{{- if or (hasKey $own $key) (eq $key "controller-manager.internal/manager") -}}
{{- fail (printf "%s cannot set %s, which the chart depends on" $value $key) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- $labels := set $own "app.kubernetes.io/version" $root.Chart.AppVersion -}}
{{- range list $root.Values.commonLabels (last .) -}}
{{- range $key, $value := . -}}
{{- if not (kindIs "invalid" $value) }}{{ $_ := set $labels $key $value }}{{ end -}}
{{- end -}}
{{- end -}}
{{- toYaml $labels -}}
{{- end -}}

{{/* The pods' tolerations. With a cloud provider, they include the taints that the nodes of a new
cluster have until the manager has initialised one. */}}
{{- define "cm.tolerations" -}}
{{- $all := .Values.tolerations | default list -}}
{{- if and .Values.cloud.provider (dig "bootstrapTolerations" true .Values.cloud) -}}
{{- $all = concat $all (list
  (dict "key" "node.cloudprovider.kubernetes.io/uninitialized" "operator" "Exists" "effect" "NoSchedule")
  (dict "key" "node-role.kubernetes.io/control-plane" "operator" "Exists" "effect" "NoSchedule")
  (dict "key" "node-role.kubernetes.io/master" "operator" "Exists" "effect" "NoSchedule")
  (dict "key" "node.kubernetes.io/network-unavailable" "operator" "Exists" "effect" "NoSchedule")
  (dict "key" "node.kubernetes.io/not-ready" "operator" "Exists" "effect" "NoSchedule")
  (dict "key" "node.kubernetes.io/not-ready" "operator" "Exists" "effect" "NoExecute" "tolerationSeconds" 300)
  (dict "key" "CriticalAddonsOnly" "operator" "Exists")) -}}
{{- end -}}
{{- uniq $all | toYaml -}}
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
{{- $volcano := $v.volcano | default dict -}}
{{- range list "job" "queue" "gc" "cronjob" "jobflow" "jobtemplate" "colocation-config" -}}
{{- if and $volcano.enabled (not (has . ($volcano.except | default list))) -}}
{{- $names = append $names . -}}
{{- end -}}
{{- end -}}
{{- compact $names | join "," | required "no controller is enabled: enable at least one, for example with podgroup.enabled=true" -}}
{{- end -}}

{{/* The webhook certificate's source: cert-manager, self-managed, or empty without webhooks. */}}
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
