{{- define "handoff.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "handoff.pod" -}}
automountServiceAccountToken: false
# Otherwise a Service named handoff would set HANDOFF_PORT.
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: { type: RuntimeDefault }
{{- end }}

{{- define "handoff.container" -}}
image: {{ required "Set image" .Values.image | quote }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}

{{- define "handoff.settings" -}}
envFrom:
  - secretRef: { name: {{ required "Set secret" .Values.secret | quote }} }
env:
  - { name: HANDOFF_PUBLIC_URL, value: {{ required "Set publicUrl" .Values.publicUrl | quote }} }
  - { name: HANDOFF_TEMPORAL_ADDRESS, value: {{ required "Set temporalAddress" .Values.temporalAddress | quote }} }
  {{- range $name, $value := .Values.env }}
  - { name: {{ quote $name }}, value: {{ quote $value }} }
  {{- end }}
{{- end }}

{{- define "handoff.prometheusLabels" -}}
{{- include "handoff.labels" . }}
{{- range $name, $value := .Values.prometheusLabels }}
{{ quote $name }}: {{ quote $value }}
{{- end }}
{{- end }}
