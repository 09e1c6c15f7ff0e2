package enrol

import (
	"fmt"
	"strings"
	"testing"

	"drayage.dev/drayage/pkg/messages"
)

func TestMoreRegistriesThanAnEdgeNodeTakesAreRefusedWithTheCause(t *testing.T) {
	for _, registries := range [][]string{make([]string, messages.MaxRegistries+1), {strings.Repeat("a", maxRegistryBytes+1)}} {
		if err := new(Service).enrol(t.Context(), &messages.Enrolment{Registries: registries}, ""); !strings.Contains(fmt.Sprint(err), "registries.conf") {
			t.Errorf("%d registries give %v", len(registries), err)
		}
	}
}
