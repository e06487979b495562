package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"lockstep/internal/console"
	"lockstep/internal/credentials"
	"lockstep/internal/trace/analysis"
)

// modelFlags name the model that explains and clusters, if there is one.
type modelFlags struct {
	modelName, url, cache string
	passes                int
}

func (f *modelFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.modelName, "analysis-model", "", "a model to explain and cluster with")
	cmd.Flags().StringVar(&f.url, "analysis-url", "", "its OpenAI-compatible URL, to which rollouts are sent (default $OPENAI_BASE_URL)")
	cmd.Flags().StringVar(&f.cache, "analysis-cache", "", "the folder for its replies (default lockstep/analyses in your cache folder)")
	cmd.Flags().IntVar(&f.passes, "passes", 2, "how many times it merges the groups")
}

// model returns nil if none is named and none is needed.
func (f *modelFlags) model(log *console.Console, needed bool) (*analysis.Model, error) {
	url := cmp.Or(f.url, os.Getenv("OPENAI_BASE_URL"))
	switch {
	case f.passes < 1:
		return nil, usagef("--passes must be 1 or more")
	case f.modelName == "" && (needed || f.url != ""):
		return nil, usagef("these flags need a model: name it with --analysis-model")
	case f.modelName == "":
		return nil, nil
	case url == "":
		return nil, usagef("say where the model is, with --analysis-url or OPENAI_BASE_URL, like http://localhost:8000/v1")
	}
	url, err := credentials.Address(url)
	if err != nil {
		return nil, usagef("the model's URL %w", err)
	}
	m := &analysis.Model{URL: url, Name: f.modelName, Passes: f.passes, Secrets: machineSecrets()}
	if m.Key, err = analysisKey(url); err != nil {
		return nil, err
	}
	if m.Key != "" && credentials.InTheClear(url) {
		log.Printf("warning: %s is not https, so others on the network can read the key", url)
	}
	m.Cache, err = f.cacheFolder()
	return m, err
}

// analysisKey also takes the login of a Lockstep server, whose OpenAI routes are under /v1.
func analysisKey(url string) (string, error) {
	logins, err := credentials.Read()
	stored := cmp.Or(logins.Key(credentials.Engine, url), logins.Key(credentials.Engine, strings.TrimSuffix(url, "/v1")))
	return cmp.Or(stored, strings.TrimSpace(os.Getenv("OPENAI_API_KEY"))), err
}

func (f *modelFlags) cacheFolder() (string, error) {
	if f.cache != "" {
		return f.cache, nil
	}
	parent, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("%w: name a folder with --analysis-cache", err)
	}
	return filepath.Join(parent, "lockstep", "analyses"), nil
}
