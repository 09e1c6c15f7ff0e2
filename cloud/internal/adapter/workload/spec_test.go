package workload

import (
	"encoding/json"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func TestSpecOf(t *testing.T) {
	const container = `"containers":[{"image":"b"}]`
	for given, want := range map[string]string{
		`"kind":"Pod","spec":{` + container + `,"initContainers":[{"image":"b"}],"volumes":[{"image":{"reference":"a"}},{}]}`:                         `"images":["a","b"]`,
		`"kind":"Pod","spec":{"containers":[{"image":"b","imagePullPolicy":"Never"}]}`:                                                                "no image",
		`"kind":"Pod","metadata":{"annotations":{"` + parallelismAnnotation + `":"10%"}},"spec":{` + container + `}`:                                  "give a whole number",
		`"kind":"CloneSet","spec":{` + container + `,"updateStrategy":{"rollingUpdate":{"inPlaceUpdateStrategy":{"imagePreDownloadParallelism":3}}}}`: `"parallelism":3`,
		`"kind":"SidecarSet","spec":{` + container + `,"selector":{},"namespace":"shop"}`:                                                             `"namespaceSelector":{"matchLabels":{"kubernetes.io/metadata.name":"shop"}}`,
		`"kind":"SidecarSet","spec":{` + container + `}`:                                                                                              "no selector",
	} {
		workload := &unstructured.Unstructured{}
		if err := workload.UnmarshalJSON([]byte("{" + given + "}")); err != nil {
			t.Fatal(err)
		}
		pod, err := kind{path: []string{"spec"}}.podOf(workload)
		if err != nil {
			t.Fatal(err)
		}
		spec, err := specOf(workload, pod, nil)
		have, _ := json.Marshal(spec)
		if err != nil {
			have = []byte(err.Error())
		}
		if !strings.Contains(string(have), want) {
			t.Errorf("%s\nhave %s\nwant %s", given, have, want)
		}
	}
}
