{{- define "cm.webhookMetadata" -}}
name: {{ include "cm.clusterName" . | quote }}
labels: {{- include "cm.labels" . | nindent 2 }}
{{- if eq (include "cm.certificate" .) "cert-manager" }}
annotations:
  cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ include "cm.name" . }}
{{- end }}
{{- end -}}

{{/* The fields that all webhooks share. Takes a list of the root context and the URL path. */}}
{{- define "cm.webhook" -}}
{{- $root := first . -}}
admissionReviewVersions: [v1]
sideEffects: None
timeoutSeconds: 3
clientConfig:
  service:
    namespace: {{ $root.Release.Namespace | quote }}
    name: {{ include "cm.name" $root | quote }}
    port: {{ $root.Values.webhooks.port }}
    path: {{ last . }}
{{- /* The manager's own pods must be able to start and stop while the webhooks are down. */}}
objectSelector:
  matchExpressions:
    - {key: controller-manager.internal/manager, operator: DoesNotExist}
{{- end -}}

{{- $v := .Values }}
{{- if and (include "cm.certificate" .) (or $v.podgroup.enabled $v.poolCoordinator.enabled) }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {{- include "cm.webhookMetadata" . | nindent 2 }}
webhooks:
  {{- if $v.podgroup.enabled }}
  - name: podgroup.controller-manager.internal
    {{- include "cm.webhook" (list . "/pods/podgroup") | nindent 4 }}
    failurePolicy: Ignore
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    matchConditions:
      - name: listed-scheduler
        expression: {{ printf "object.spec.schedulerName in %s" (toJson $v.podgroup.schedulerNames) | quote }}
      - name: no-group-yet
        expression: object.metadata.?annotations[?'scheduling.k8s.io/group-name'].orValue('') == ''
      - name: owned-by-a-workload
        expression: >-
          object.metadata.?ownerReferences.orValue([]).exists(owner,
          owner.?controller.orValue(false) && owner.apiVersion in ['apps/v1', 'batch/v1'])
  {{- end }}
  {{- if $v.poolCoordinator.enabled }}
  - name: tolerations.controller-manager.internal
    {{- include "cm.webhook" (list . "/pool-coordinator-webhook-mutate") | nindent 4 }}
    failurePolicy: Ignore
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    matchConditions:
      - name: bound-or-annotated
        expression: >-
          object.spec.?nodeName.orValue('') != ''
          || object.metadata.?annotations[?'apps.openyurt.io/autonomy'].orValue('') == 'node'
      - name: no-mirror
        expression: "!object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue()"
  {{- if $v.poolCoordinator.keepEndpointsReady }}
  - name: endpoints.controller-manager.internal
    {{- include "cm.webhook" (list . "/endpointslices/keep-ready") | nindent 4 }}
    failurePolicy: Ignore
    rules:
      - {apiGroups: [discovery.k8s.io], apiVersions: [v1], resources: [endpointslices], operations: [UPDATE]}
    matchConditions:
      - name: made-from-pods
        expression: >-
          object.metadata.?labels[?'endpointslice.kubernetes.io/managed-by'].orValue('')
          == 'endpointslice-controller.k8s.io'
      - name: one-was-ready
        expression: >-
          has(oldObject.endpoints) && oldObject.endpoints != null
          && oldObject.endpoints.exists(endpoint, endpoint.?conditions.?ready.orValue(true) == true)
      - name: one-is-not-ready
        expression: >-
          has(object.endpoints) && object.endpoints != null
          && object.endpoints.exists(endpoint, endpoint.?conditions.?ready.orValue(true) == false)
  {{- end }}
  {{- end }}
{{- end }}
{{- if and (include "cm.certificate" .) (or $v.hypernode.enabled $v.poolCoordinator.enabled) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{- include "cm.webhookMetadata" . | nindent 2 }}
webhooks:
  {{- if $v.hypernode.enabled }}
  - name: hypernode.controller-manager.internal
    {{- include "cm.webhook" (list . "/hypernodes/validate") | nindent 4 }}
    failurePolicy: Ignore
    rules:
      - {apiGroups: [topology.volcano.sh], apiVersions: [v1alpha1], resources: [hypernodes], operations: [CREATE, UPDATE]}
    matchConditions:
      - name: not-the-manager
        expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "cm.account" . }}'
  {{- end }}
  {{- if $v.poolCoordinator.enabled }}
  {{- /* While the manager is down, evictions are blocked only for annotated pods. */}}
  {{- range $pods, $isAnnotated := dict "annotated" true "other" false }}
  - name: evictions-of-{{ $pods }}-pods.controller-manager.internal
    {{- include "cm.webhook" (list $ "/pool-coordinator-webhook-validate") | nindent 4 }}
    failurePolicy: {{ ternary "Fail" "Ignore" $isAnnotated }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [DELETE]}
    matchConditions:
      - name: by-an-evictor
        expression: {{ printf "request.userInfo.username in %s" (toJson $v.poolCoordinator.evictorUsers) | quote }}
      - name: for-a-taint
        expression: >-
          !has(oldObject.metadata.deletionTimestamp)
          && oldObject.?status.?conditions.orValue([]).exists(condition,
          condition.type == 'DisruptionTarget' && condition.status == 'True'
          && condition.?reason.orValue('') == 'DeletionByTaintManager')
      - name: {{ $pods }}
        expression: >-
          (oldObject.metadata.?annotations[?'apps.openyurt.io/autonomy'].orValue('') in ['node', 'pool'])
          == {{ $isAnnotated }}
  {{- end }}
  {{- end }}
{{- end }}
