{{- range $part := list "api" "worker" }}
{{- $own := get $.Values $part }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $.Release.Name }}-{{ $part }}
spec:
  replicas: {{ $own.replicas }}
  selector:
    matchLabels:
      {{- include "handoff.labels" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $part }}
  template:
    metadata:
      labels:
        {{- include "handoff.labels" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $part }}
    spec:
      {{- include "handoff.pod" $ | nindent 6 }}
      initContainers:
        # A Secret's files are readable by the group, but a key must be readable only by its owner.
        - name: keys
          {{- include "handoff.container" $ | nindent 10 }}
          command: [sh, -c, "install -D -m 600 -t /var/lib/handoff/service/keys /keys/*.key"]
          volumeMounts:
            - { name: keys, mountPath: /keys }
            - { name: home, mountPath: /var/lib/handoff }
      containers:
        - name: {{ $part }}
          {{- include "handoff.container" $ | nindent 10 }}
          {{- include "handoff.settings" $ | nindent 10 }}
          args: [{{ $part }}]
          resources: {{ toJson $own.resources }}
          ports:
            - { name: metrics, containerPort: 9400 }
            {{- if eq $part "api" }}
            - { name: http, containerPort: 8400 }
          lifecycle:
            # Keep serving until the ingress stops routing to this pod.
            preStop: { exec: { command: [sleep, "5"] } }
            {{- end }}
          startupProbe: { httpGet: { path: /healthz, port: metrics }, periodSeconds: 2, failureThreshold: 60 }
          livenessProbe: { httpGet: { path: /healthz, port: metrics }, timeoutSeconds: 5 }
          {{- if eq $part "api" }}
          # An unready pod gets no traffic, and revocations must work without Temporal or a worker.
          readinessProbe: { httpGet: { path: "/readyz?exclude=temporal&exclude=worker", port: metrics }, timeoutSeconds: 5 }
          {{- else }}
          readinessProbe: { httpGet: { path: /readyz, port: metrics }, timeoutSeconds: 5 }
          {{- end }}
          volumeMounts:
            - { name: home, mountPath: /var/lib/handoff, readOnly: true }
            - { name: tmp, mountPath: /tmp }
            {{- if $.Values.filesSecret }}
            - { name: files, mountPath: /etc/handoff, readOnly: true }
            {{- end }}
      volumes:
        - { name: home, emptyDir: { medium: Memory } }
        - { name: tmp, emptyDir: {} }
        - { name: keys, secret: { secretName: {{ required "Set keysSecret" $.Values.keysSecret | quote }} } }
        {{- with $.Values.filesSecret }}
        - { name: files, secret: { secretName: {{ quote . }} } }
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $.Release.Name }}-{{ $part }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "handoff.labels" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $part }}
{{- end }}
