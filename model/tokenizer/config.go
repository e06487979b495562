package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"lockstep/internal/jsonfile"
)

// config is what Transformers lays over tokenizer.json. Some models declare tokens only here.
type config struct {
	declared []addedToken      // added_tokens_decoder, by id
	named    map[string]string // "eos_token" and the like
	special  []addedToken      // the named tokens and the lists of further ones
}

func readConfig(dir string) (config, error) {
	settings := map[string]json.RawMessage{}
	path := filepath.Join(dir, "tokenizer_config.json")
	if err := readOptional(path, &settings); err != nil {
		return config{}, err
	}
	c := config{named: map[string]string{}}
	if declared, ok := settings["added_tokens_decoder"]; ok {
		var byID map[int]addedToken
		if err := json.Unmarshal(declared, &byID); err != nil {
			return config{}, fmt.Errorf("%s: added_tokens_decoder: %w", path, err)
		}
		for _, id := range slices.Sorted(maps.Keys(byID)) {
			c.declared = append(c.declared, byID[id])
		}
	} else {
		// Only in this older layout does Transformers read the map, whose entries then win.
		if err := readOptional(filepath.Join(dir, "special_tokens_map.json"), &settings); err != nil {
			return config{}, err
		}
	}
	c.readSpecialTokens(settings)
	return c, nil
}

func readOptional(path string, target any) error {
	if err := jsonfile.Read(path, target); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// readSpecialTokens keeps the order of Transformers, which decides the ids of tokens that are new.
func (c *config) readSpecialTokens(settings map[string]json.RawMessage) {
	for _, role := range strings.Fields("bos eos unk sep pad cls mask") {
		name := role + "_token"
		if token, ok := parseSpecialToken(settings[name]); ok {
			c.named[name] = token.Content
			c.special = append(c.special, token)
		}
	}
	for _, name := range []string{"extra_special_tokens", "additional_special_tokens"} {
		var list []json.RawMessage
		if json.Unmarshal(settings[name], &list) != nil {
			continue // absent, or the names of a multimodal model's placeholders
		}
		for _, entry := range list {
			if token, ok := parseSpecialToken(entry); ok {
				c.special = append(c.special, token)
			}
		}
	}
}

// parseSpecialToken reads a token written as a string or as an object.
func parseSpecialToken(entry json.RawMessage) (addedToken, bool) {
	var token addedToken
	if json.Unmarshal(entry, &token.Content) != nil && json.Unmarshal(entry, &token) != nil {
		return addedToken{}, false
	}
	token.Special = true
	return token, token.Content != ""
}

// addedTokens returns the added tokens of tokenizer.json as the configuration amends and extends them.
func (c *config) addedTokens(fromFile []addedToken) []addedToken {
	var tokens []addedToken
	position := map[string]int{}
	for _, token := range slices.Concat(fromFile, c.declared) {
		if i, known := position[token.Content]; known {
			tokens[i] = token
		} else if token.Content != "" {
			position[token.Content] = len(tokens)
			tokens = append(tokens, token)
		}
	}
	for _, token := range c.special {
		if i, known := position[token.Content]; known {
			tokens[i].Special = true
		} else {
			position[token.Content] = len(tokens)
			tokens = append(tokens, token)
		}
	}
	return tokens
}
