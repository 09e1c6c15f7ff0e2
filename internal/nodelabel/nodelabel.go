// Package nodelabel holds the labels that a node joins with.
package nodelabel

import (
	"fmt"
	"regexp"
	"strings"
)

// The labels that say what a device is.
const (
	OS   = "kubernetes.io/os"
	Arch = "kubernetes.io/arch"
)

var labelValue = regexp.MustCompile(`^[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?$`)

// Defaults are the labels that KubeEdge's nodes have, since existing manifests select by them.
func Defaults(name, os, arch string) map[string]string {
	labels := map[string]string{OS: os, Arch: arch, "node-role.kubernetes.io/edge": "", "node-role.kubernetes.io/agent": ""}
	if labelValue.MatchString(name) {
		labels["kubernetes.io/hostname"] = name
	}
	return labels
}

// Parse reads the items of a --labels flag.
func Parse(pairs []string) (map[string]string, error) {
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
