{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "covenant.metadata" (list . "" .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  # Gives job="covenant-stream", which CovenantWorkerDown looks for.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "covenant.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
{{- end }}
