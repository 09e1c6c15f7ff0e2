package pullsecret

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
)

// maxLoginBytes is twice the 8 KiB that common web servers allow a header.
const maxLoginBytes = 16 << 10

// login is an entry of a docker config, or KubeEdge's flat form, which spells
// the same fields with underscores.
type login struct {
	Username          string `json:"username"`
	Password          string `json:"password"`
	Auth              string `json:"auth"`
	IdentityToken     string `json:"identitytoken"`
	RegistryToken     string `json:"registrytoken"`
	FlatIdentityToken string `json:"identity_token"`
	FlatRegistryToken string `json:"registry_token"`
}

type dockerConfig struct {
	Auths map[string]login `json:"auths"`
	login
	ServerAddress string `json:"server_address"`
}

// Parse reads the docker-config keys of a Secret's data, and no others. Its
// errors reach a status, so they never quote the content.
func Parse(data map[string][]byte) (Keyring, error) {
	config, err := decode(data)
	if err != nil {
		return nil, err
	}
	var keyring Keyring
	add := func(scope string, l login) error {
		credential, err := l.credential()
		if err == nil && credential != (Credential{}) {
			keyring = append(keyring, entry{scope, credential})
		}
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(config.Auths)) {
		if scope, ok := scopeOf(key); ok {
			if err := add(scope, config.Auths[key]); err != nil {
				return nil, fmt.Errorf("the login for %s %w", scope, err)
			}
		}
	}
	if scope, ok := flatScope(config.ServerAddress); ok {
		if err := add(scope, config.login); err != nil {
			return nil, fmt.Errorf("the login %w", err)
		}
	}
	if len(keyring) == 0 {
		return nil, errors.New("it holds no login; a config.json that uses credsStore keeps its passwords elsewhere")
	}
	return keyring, nil
}

func decode(data map[string][]byte) (config dockerConfig, err error) {
	key := corev1.DockerConfigJsonKey
	if len(data[key]) == 0 {
		key = corev1.DockerConfigKey
	}
	document := bytes.TrimPrefix(data[key], []byte("\uFEFF"))
	switch {
	case len(document) == 0:
		return config, fmt.Errorf("it has neither the key %s nor %s", corev1.DockerConfigJsonKey, corev1.DockerConfigKey)
	case key == corev1.DockerConfigKey:
		err = json.Unmarshal(document, &config.Auths)
	default:
		err = json.Unmarshal(document, &config)
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return config, fmt.Errorf("its key %s is not UTF-8 JSON from byte %d on", key, syntax.Offset)
	}
	if err != nil {
		return config, fmt.Errorf("its key %s is JSON, but not a docker config", key)
	}
	return config, nil
}

// flatScope follows KubeEdge: a login without an address serves every image of
// the job, and Docker Hub goes by the host that the runtime talks to.
func flatScope(address string) (string, bool) {
	if address == "" {
		return "", true
	}
	scope, ok := scopeOf(address)
	if scope == "registry-1.docker.io" {
		scope = dockerHubKey
	}
	return scope, ok
}

func (l login) credential() (Credential, error) {
	c := Credential{
		Username:      l.Username,
		Password:      l.Password,
		IdentityToken: cmp.Or(l.IdentityToken, l.FlatIdentityToken),
		RegistryToken: cmp.Or(l.RegistryToken, l.FlatRegistryToken),
	}
	if l.Auth != "" {
		pair, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(l.Auth), "="))
		var ok bool
		// echo adds a line end to what people pipe into base64.
		c.Username, c.Password, ok = strings.Cut(strings.TrimRight(string(pair), "\r\n"), ":")
		if err != nil || !ok {
			return Credential{}, errors.New("has an auth field that is not user:password in base64")
		}
	}
	all := c.Username + c.Password + c.IdentityToken + c.RegistryToken
	if len(all) > maxLoginBytes || !utf8.ValidString(c.Username) || !utf8.ValidString(c.Password) {
		return Credential{}, fmt.Errorf("is not UTF-8 text of at most %d bytes", maxLoginBytes)
	}
	return c, nil
}
