apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "covenant.metadata" (list . "-config" nil) | nindent 2 }}
data:
  covenant-worker.yaml: |
    {{- include "covenant.config" . | nindent 4 }}
{{- with .Values.contracts }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "covenant.metadata" (list $ "-contracts" nil) | nindent 2 }}
data:
  {{- range $name, $text := . }}
  {{- if not (kindIs "string" $text) }}
  {{- fail (printf "contracts.%s must be a file's text. With --set-file, put a backslash before the dot in the file's name" $name) }}
  {{- end }}
  {{ $name | quote }}: {{ $text | toJson }}
  {{- end }}
{{- end }}
{{- if .Values.grafanaDashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "covenant.metadata" (list . "-dashboard" .Values.grafanaDashboard.labels) | nindent 2 }}
data:
  {{- (.Files.Glob "dashboards/*.json").AsConfig | nindent 2 }}
{{- end }}
