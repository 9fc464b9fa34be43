{{- if or .Values.prometheusRule.enabled .Values.prometheusRule.extraFiles }}
{{- $groups := ternary (.Files.Get "rules/worker.yaml" | fromYaml).groups (list) .Values.prometheusRule.enabled }}
{{- range $name, $text := .Values.prometheusRule.extraFiles }}
{{- $file := toString $text | fromYaml }}
{{- if not (kindIs "slice" $file.groups) }}
{{- fail (printf "prometheusRule.extraFiles.%s is not a Prometheus rule file: it has no list of groups" $name) }}
{{- end }}
{{- $groups = concat $groups $file.groups }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "covenant.metadata" (list . "" .Values.prometheusRule.labels) | nindent 2 }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
