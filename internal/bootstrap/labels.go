package bootstrap

import (
	"fmt"
	"regexp"
	"strings"
)

// The labels that say what a device is.
const (
	OSLabel   = "kubernetes.io/os"
	ArchLabel = "kubernetes.io/arch"
)

const maxLabelValueBytes = 63

var labelValue = regexp.MustCompile(`^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$`)

// DefaultLabels are the labels that KubeEdge's nodes have, since existing manifests select by them.
func DefaultLabels(name, os, arch string) map[string]string {
	labels := map[string]string{OSLabel: os, ArchLabel: arch, "node-role.kubernetes.io/edge": "", "node-role.kubernetes.io/agent": ""}
	if len(name) <= maxLabelValueBytes && labelValue.MatchString(name) {
		labels["kubernetes.io/hostname"] = name
	}
	return labels
}

// ParseLabels reads the items of a --labels flag.
func ParseLabels(pairs []string) (map[string]string, error) {
	labels := map[string]string{}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		if key == "" && value == "" {
			continue
		}
		if earlier, seen := labels[key]; seen && earlier != value {
			return nil, fmt.Errorf("--labels gives %q two values; keep one", key)
		}
		labels[key] = value
	}
	return labels, nil
}
