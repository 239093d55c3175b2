{{/* The manager's command line, with one argument on each line. */}}
{{- define "cm.args" -}}
{{- $v := .Values -}}
--controllers={{ include "cm.controllers" . }}
--namespace={{ .Release.Namespace }}
--listen-address=:{{ $v.metrics.port }}
{{- if $v.dryRun }}
--dry-run
{{- end }}
{{- with $v.leaderElection.resourceName }}
--leader-elect-resource-name={{ . }}
{{- end }}
{{- with include "cm.certificate" . }}
--webhook-address=:{{ $v.webhooks.port }}
{{- if eq . "self-managed" }}
--webhook-service={{ include "cm.name" $ }}
--webhook-configuration={{ include "cm.clusterName" $ }}
{{- else }}
--tls-cert-file=/var/run/webhook-tls/tls.crt
--tls-private-key-file=/var/run/webhook-tls/tls.key
{{- end }}
{{- end }}
{{- if $v.podgroup.enabled }}
--scheduler-name={{ join "," $v.podgroup.schedulerNames }}
--inherit-owner-annotations={{ $v.podgroup.inheritOwnerAnnotations }}
{{- with $v.podgroup.ownerKinds }}
{{- if not $v.podgroup.inheritOwnerAnnotations }}
{{- fail "podgroup.ownerKinds needs podgroup.inheritOwnerAnnotations=true" }}
{{- end }}
--podgroup-owner-kinds={{ join "," . }}
{{- end }}
{{- end }}
{{- if $v.hypernode.enabled }}
--hypernode-configmap={{ include "cm.discoveryConfigMap" . }}
{{- end }}
{{- with $v.cloud.provider }}
--cloud-provider={{ . }}
{{- if eq . "static" }}
--cloud-config=/etc/controller-manager/inventory.yaml
{{- else if and (eq . "aws") $v.cloud.config }}
--cloud-config=/etc/controller-manager/cloud.conf
{{- end }}
{{- end }}
{{- if $v.poolCoordinator.enabled }}
--node-alive-timeout={{ $v.poolCoordinator.nodeAliveTimeout }}
--pool-min-alive-ratio={{ $v.poolCoordinator.minAliveRatio }}
{{- range $v.poolCoordinator.evictorUsers }}
--evictor-user={{ . }}
{{- end }}
{{- if $v.poolCoordinator.keepEndpointsReady }}
--keep-endpoints-ready
{{- end }}
{{- end }}
{{- if $v.nodepoolLabel.enabled }}
--nodepool-sync={{ $v.nodepoolLabel.sync }}
{{- with $v.nodepoolLabel.managementNamespace }}
--management-namespace={{ . }}
{{- end }}
{{- if $v.nodepoolLabel.managementKubeconfigSecret }}
--management-kubeconfig=/var/run/management/kubeconfig
{{- end }}
{{- end }}
{{- end -}}
