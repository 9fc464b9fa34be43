{{/* Short enough to take a suffix within Kubernetes' 63 characters. */}}
{{- define "covenant.name" -}}
{{- $name := contains "covenant" .Release.Name | ternary .Release.Name (printf "%s-covenant" .Release.Name) -}}
{{- $name | trunc 53 | trimSuffix "-" -}}
{{- end }}

{{- define "covenant.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the context, a suffix for the name, and more labels. */}}
{{- define "covenant.metadata" -}}
{{- $root := index . 0 -}}
name: {{ include "covenant.name" $root }}{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "covenant.selector" $root | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
  {{- with index . 2 }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* The files of `contracts` by folder, as JSON. A ConfigMap's keys cannot hold a slash. */}}
{{- define "covenant.folders" -}}
{{- $folders := dict }}
{{- range $path, $text := .Values.contracts }}
{{- if not (kindIs "string" $text) }}
{{- fail (printf "contracts.%s must be a file's text. With --set-file, put a backslash before the dot in the file's name" $path) }}
{{- end }}
{{- if not (regexMatch "^([A-Za-z0-9_-][A-Za-z0-9._-]*/)*[A-Za-z0-9_-][A-Za-z0-9._-]*$" $path) }}
{{- fail (printf "contracts.%s must be a path such as common/money.yaml, from the folder that holds all the files" $path) }}
{{- end }}
{{- $_ := set $folders (dir $path) (set (get $folders (dir $path) | default dict) (base $path) $text) }}
{{- end }}
{{- toJson $folders }}
{{- end }}

{{/* Names a folder's ConfigMap and its volume. */}}
{{- define "covenant.folderName" -}}
contracts{{ if ne . "." }}-{{ sha256sum . | trunc 8 }}{{ end }}
{{- end }}

{{- define "covenant.config" -}}
{{- $config := .Values.config -}}
{{- if not $config.routes }}
{{- fail "config.routes is empty: list the topics to gate, as in deploy/helm/example-values.yaml" }}
{{- end }}
{{- if and .Values.contracts .Values.contractsConfigMap }}
{{- fail "give contracts or contractsConfigMap, not both" }}
{{- end }}
{{- range $number, $route := $config.routes }}
{{- if not (or $route.brokers $config.brokers) }}
{{- fail "config.brokers is empty: give the Kafka brokers as HOST:PORT" }}
{{- end }}
{{- $contract := or $route.contract $config.contract "" }}
{{- if not (or $.Values.contractsConfigMap (contains "{" $contract) (hasKey $.Values.contracts $contract)) }}
{{- fail (printf "config.routes[%d]: the contract %q is not in contracts: add it with --set-file, or set contractsConfigMap" $number $contract) }}
{{- end }}
{{- end -}}
worker: 1
{{ omit $config "worker" | toYaml }}
{{- end }}
