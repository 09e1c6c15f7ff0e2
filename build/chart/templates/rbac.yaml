{{- /* build/rbac.yaml in the release's namespace, which is not the chart's to make. */}}
{{- range .Files.Get "files/rbac.yaml" | splitList "\n---\n" }}
{{- if ne (fromYaml .).kind "Namespace" }}
---
{{ replace "namespace: drayage-system" (print "namespace: " (toJson $.Release.Namespace)) . }}
{{- end }}
{{- end }}
