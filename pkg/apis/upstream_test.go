package apis

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

type schema struct {
	Type       string
	Enum       []string
	Properties map[string]*schema
	Items      *schema
}

type crdVersion struct {
	Name                     string
	AdditionalPrinterColumns []struct{ Name, Type, JSONPath string }
	Schema                   struct{ OpenAPIV3Schema *schema }
}

func versions(t *testing.T, path string) []crdVersion {
	t.Helper()
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) && strings.Contains(path, "shared") {
		t.Skipf("upstream's schemas are not beside this checkout: %v", err)
	}
	var crd struct {
		Spec struct{ Versions []crdVersion }
	}
	if err := errors.Join(err, yaml.Unmarshal(data, &crd)); err != nil {
		t.Fatal(err)
	}
	return crd.Spec.Versions
}

func TestOurCRDsHaveUpstreamsFields(t *testing.T) {
	for upstream, ours := range map[string]string{
		"kubeedge-early.yaml": "operations.kubeedge.io_imageprepulljobs.yaml",
		"kubeedge-1.23.yaml":  "operations.kubeedge.io_imageprepulljobs.yaml",
		"kruise-1.9.yaml":     "apps.kruise.io_imagepulljobs.yaml",
	} {
		have := versions(t, "../../build/crds/"+ours)
		for i, want := range versions(t, "../../../shared/crds/"+upstream) {
			covers(t, upstream+" "+want.Name, have[i].Schema.OpenAPIV3Schema, want.Schema.OpenAPIV3Schema)
			columns := have[i].AdditionalPrinterColumns
			if have[i].Name != want.Name || !slices.Equal(columns[:len(want.AdditionalPrinterColumns)], want.AdditionalPrinterColumns) {
				t.Errorf("%s has %s with the columns %v", ours, have[i].Name, columns)
			}
		}
	}
}

func covers(t *testing.T, path string, have, want *schema) {
	if have == nil || have.Type != want.Type || (want.Enum != nil && !slices.Equal(have.Enum, want.Enum)) {
		t.Errorf("%s: have %+v, want %+v", path, have, want)
		return
	}
	for name, field := range want.Properties {
		covers(t, path+"."+name, have.Properties[name], field)
	}
	if want.Items != nil {
		covers(t, path+"[]", have.Items, want.Items)
	}
}
