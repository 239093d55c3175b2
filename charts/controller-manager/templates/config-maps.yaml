apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "cm.name" . }}-files
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cm.labels" . | nindent 4 }}
data:
  inventory.yaml: {{ dict "instances" .Values.cloud.instances | toYaml | quote }}
  cloud.conf: {{ toJson .Values.cloud.config }}
  topology: {{ toJson .Values.hypernode.topologyFile }}
{{- if and .Values.hypernode.enabled (not .Values.hypernode.existingConfigMap) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "cm.name" . }}-discovery
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cm.labels" . | nindent 4 }}
data:
  volcano-controller.conf: |
    {{- dict "networkTopologyDiscovery" .Values.hypernode.discovery | toYaml | nindent 4 }}
{{- end }}
