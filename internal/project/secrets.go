package project

import (
	"bytes"
	"encoding/json"
	"regexp"
)

const hidden = "(hidden)"

var (
	// A bare "secret" or a "stop_token" is more likely a part of the game, which resuming must compare.
	secretName       = regexp.MustCompile(`(?i)(api_?key|_secret|secret_key|password|(access|api|auth|bearer|github|hf)_token|(^|\.)token)$`)
	credentialsInURL = regexp.MustCompile(`://[^/@\s]+@`)
)

// mayHoldSecret is true of the keys whose values are neither resolved nor given to other keys.
func mayHoldSecret(key string) bool {
	return secretName.MatchString(key) || key == "rollout.mcp_url"
}

// MarshalJSON hides the options that are secrets, so that they reach the environment but no file or message.
func (e Env) MarshalJSON() ([]byte, error) {
	type fields Env
	if len(e.Options) == 0 {
		return json.Marshal(fields(e))
	}
	var options any
	decoder := json.NewDecoder(bytes.NewReader(e.Options))
	decoder.UseNumber()
	err := decoder.Decode(&options)
	if err == nil {
		e.Options, err = json.Marshal(hideSecrets(options))
	}
	if err != nil {
		return nil, err
	}
	return json.Marshal(fields(e))
}

func hideSecrets(value any) any {
	switch v := value.(type) {
	case string:
		return credentialsInURL.ReplaceAllString(v, "://"+hidden+"@")
	case []any:
		for i := range v {
			v[i] = hideSecrets(v[i])
		}
	case map[string]any:
		for name := range v {
			if secretName.MatchString(name) {
				v[name] = hidden
			} else {
				v[name] = hideSecrets(v[name])
			}
		}
	}
	return value
}
