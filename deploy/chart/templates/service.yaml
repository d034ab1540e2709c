apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-api
spec:
  selector:
    {{- include "handoff.labels" . | nindent 4 }}
    app.kubernetes.io/component: api
  ports: [{ name: http, port: 8400, targetPort: http }]
{{- with .Values.ingress }}
{{- if .enabled }}
{{- $host := (urlParse $.Values.publicUrl).hostname }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ $.Release.Name }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls: [{ hosts: [{{ quote $host }}], secretName: {{ required "Set ingress.tlsSecret" .tlsSecret | quote }} }]
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: { service: { name: {{ $.Release.Name }}-api, port: { name: http } } }
{{- end }}
{{- end }}
