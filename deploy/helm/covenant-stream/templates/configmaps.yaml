apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "covenant.metadata" (list . "-config" nil) | nindent 2 }}
data:
  covenant-worker.yaml: |
    {{- include "covenant.config" . | nindent 4 }}
{{- if not .Values.contractsConfigMap }}
{{- range $folder, $files := merge (include "covenant.folders" . | fromJson) (dict "." dict) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "covenant.metadata" (list $ (printf "-%s" (include "covenant.folderName" $folder)) nil) | nindent 2 }}
data: {{ toJson $files }}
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
