{{- $v := .Values }}
{{- $certificate := include "cm.certificate" . }}
{{- $management := and $v.nodepoolLabel.enabled $v.nodepoolLabel.managementKubeconfigSecret }}
{{- if and $certificate (eq (int $v.metrics.port) (int $v.webhooks.port)) }}
{{- fail "metrics.port and webhooks.port must differ" }}
{{- end }}
{{- if and $v.poolCoordinator.enabled $v.poolCoordinator.keepEndpointsReady (not $v.webhooks.enabled) }}
{{- fail "poolCoordinator.keepEndpointsReady needs webhooks.enabled=true" }}
{{- end }}
{{- if and (eq ($v.dnsPolicy | default "") "None") (not ($v.dnsConfig | default dict).nameservers) }}
{{- fail "dnsPolicy=None needs dnsConfig.nameservers" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "cm.name" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "cm.labels" . | nindent 4 }}
spec:
  {{- /* A dry run has no leader election, so a second replica would log everything twice. */}}
  replicas: {{ ternary (min 1 $v.replicas) $v.replicas $v.dryRun }}
  selector:
    matchLabels: {{- include "cm.selector" . | nindent 6 }}
  strategy:
    {{- /* On the host network, a surge pod would find its ports in use by the old pod. */}}
    rollingUpdate:
      maxSurge: {{ ternary 0 1 $v.hostNetwork }}
      maxUnavailable: {{ ternary 1 0 $v.hostNetwork }}
  template:
    metadata:
      labels:
        {{- include "cm.labelsWith" (list . $v.podLabels) | nindent 8 }}
        controller-manager.internal/manager: "true"
      annotations:
        {{- /* Restart the pods if cloud.config changes. The manager reloads all other files. */}}
        controller-manager.internal/cloud-config: {{ sha256sum $v.cloud.config | quote }}
        {{- with $v.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "cm.account" . | quote }}
      {{- if not (include "cm.createsAccount" .) }}
      {{- /* An existing ServiceAccount may have automounting disabled. */}}
      automountServiceAccountToken: true
      {{- end }}
      terminationGracePeriodSeconds: {{ $v.terminationGracePeriodSeconds | default 40 }}
      {{- with $v.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- if $v.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- /* Cluster DNS cannot start until the manager has initialised a node. */}}
      {{- with $v.dnsPolicy | default (ternary "Default" "" (or $v.hostNetwork (not (has ($v.cloud.provider | default "") (list "" "static"))))) }}
      dnsPolicy: {{ . }}
      {{- end }}
      {{- with $v.dnsConfig }}
      dnsConfig: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $v.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      nodeSelector: {{- toYaml $v.nodeSelector | nindent 8 }}
      tolerations: {{- include "cm.tolerations" . | nindent 8 }}
      {{- with $v.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- $own := dict "matchLabels" (include "cm.selector" $ | fromYaml) }}
        {{- range . }}
        - {{- ternary . (set (deepCopy .) "labelSelector" $own) (hasKey . "labelSelector") | toYaml | nindent 10 }}
        {{- end }}
      {{- end }}
      affinity:
        {{- with $v.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "cm.selector" . | nindent 20 }}
        {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: manager
          image: {{ include "cm.image" . | quote }}
          imagePullPolicy: {{ $v.image.pullPolicy }}
          args: {{- concat (include "cm.args" . | splitList "\n") $v.extraArgs | toYaml | nindent 12 }}
          {{- if or $v.apiServer.host $v.extraEnv }}
          env:
            {{- with $v.apiServer.host }}
            - {name: KUBERNETES_SERVICE_HOST, value: {{ quote . }}}
            - {name: KUBERNETES_SERVICE_PORT, value: {{ quote $v.apiServer.port }}}
            {{- end }}
            {{- with $v.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
          {{- with $v.cloud.credentialsSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: metrics, containerPort: {{ $v.metrics.port }}}
            {{- if $certificate }}
            - {name: webhooks, containerPort: {{ $v.webhooks.port }}}
            {{- end }}
          {{- range $probe, $path := dict "livenessProbe" "/livez" "readinessProbe" "/readyz" }}
          {{ $probe }}:
            timeoutSeconds: 5
            httpGet:
              path: {{ $path }}
              port: metrics
              {{- if $v.hostNetwork }}
              {{- /* On an uninitialised node, the pod has no IP address to probe yet. */}}
              host: 127.0.0.1
              {{- end }}
          {{- end }}
          {{- if $certificate }}
          lifecycle:
            {{- /* API servers keep calling a pod for a moment after it has begun to stop. */}}
            preStop:
              sleep: {seconds: 5}
          {{- end }}
          resources: {{- toYaml $v.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: files, mountPath: /etc/controller-manager, readOnly: true}
            {{- if eq $certificate "cert-manager" }}
            - {name: webhook-tls, mountPath: /var/run/webhook-tls, readOnly: true}
            {{- end }}
            {{- if $management }}
            - {name: management, mountPath: /var/run/management, readOnly: true}
            {{- end }}
            {{- with $v.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: files
          configMap: {name: {{ include "cm.name" . }}-files}
        {{- if eq $certificate "cert-manager" }}
        - name: webhook-tls
          secret: {secretName: {{ include "cm.name" . }}-issued}
        {{- end }}
        {{- with $management }}
        - name: management
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with $v.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
