package nodedir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
)

// SaveProxies keeps the proxy variables of an environment for the service. With
// none it keeps the last: sudo drops them, and a second join must not lose them for that.
func (d Dir) SaveProxies(environ []string) error {
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`")
	var file []byte
	for _, variable := range environ {
		name, value, _ := strings.Cut(variable, "=")
		if value != "" && slices.Contains([]string{"HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"}, strings.ToUpper(name)) {
			file = fmt.Appendf(file, "%s=\"%s\"\n", name, escape.Replace(value))
		}
	}
	if file == nil {
		return nil
	}
	return WriteFile(d.Environment(), file, 0o600)
}

var escaped = regexp.MustCompile(`\\(.)`)

// Proxies reads them back, also after an edit by hand.
func (d Dir) Proxies() (map[string]string, error) {
	data, err := os.ReadFile(d.Environment())
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	variables := map[string]string{}
	for line := range strings.Lines(string(data)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		if value = strings.TrimSpace(value); len(value) > 1 && strings.ContainsAny(value[:1], `"'`) {
			value = value[1 : len(value)-1]
		}
		if name = strings.TrimSpace(name); strings.HasSuffix(strings.ToUpper(name), "_PROXY") && !strings.ContainsAny(name, "#; ") {
			variables[name] = escaped.ReplaceAllString(value, "$1")
		}
	}
	return variables, err
}
