{{- /*
Drayage's own CRDs are part of the release, so that they upgrade, and are kept at
an uninstall. Foreign ones are hooks, which belong to no release: no upgrade,
rollback or uninstall touches them once upstream has taken them over.
*/}}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- $text := $.Files.Get $path }}
{{- $crd := fromYaml $text }}
{{- $start := "\n  annotations:\n" }}
{{- if eq $crd.spec.group "drayage.dev" }}
{{ replace $start (print $start "    helm.sh/resource-policy: keep\n") $text }}
{{- else if and $.Values.foreignCRDs (not (lookup $crd.apiVersion $crd.kind "" $crd.metadata.name)) }}
{{ replace $start (print $start "    helm.sh/hook: pre-install,pre-upgrade\n    helm.sh/hook-delete-policy: hook-failed\n") $text }}
{{- end }}
{{- end }}
