apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-migrate
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  template:
    spec:
      {{- include "handoff.pod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: migrate
          {{- include "handoff.container" . | nindent 10 }}
          {{- include "handoff.settings" . | nindent 10 }}
          args: [migrate]
      {{- with .Values.filesSecret }}
          volumeMounts: [{ name: files, mountPath: /etc/handoff, readOnly: true }]
      volumes: [{ name: files, secret: { secretName: {{ quote . }} } }]
      {{- end }}
