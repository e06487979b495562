package hub

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"lockstep/internal/credentials"
)

// settings says where the hub and the cache are, and how long to wait.
type settings struct {
	endpoint *url.URL
	token    string
	cacheDir string
	offline  bool

	describeTimeout time.Duration // for the answer to a question about a file
	stallTimeout    time.Duration // for the next bytes of a download
	firstBackoff    time.Duration // before the first retry; it doubles with each
}

// readSettings reads the environment variables of huggingface_hub, with the same precedence.
func readSettings() (settings, error) {
	endpoint, err := url.Parse(Endpoint())
	if err != nil || (endpoint.Scheme != "https" && endpoint.Scheme != "http") || endpoint.Host == "" {
		return settings{}, errors.New("HF_ENDPOINT must be an address that starts with https:// or http://")
	}
	home := cmp.Or(os.Getenv("HF_HOME"), filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), "~/.cache"), "huggingface"))
	cacheDir, err := expandHome(cmp.Or(os.Getenv("HF_HUB_CACHE"), os.Getenv("HUGGINGFACE_HUB_CACHE"), filepath.Join(home, "hub")))
	if err != nil {
		return settings{}, fmt.Errorf("no place for the model cache (%w): set HF_HOME", err)
	}
	offline := strings.ToLower(cmp.Or(os.Getenv("HF_HUB_OFFLINE"), os.Getenv("TRANSFORMERS_OFFLINE")))
	return settings{
		endpoint:        endpoint,
		token:           readToken(home),
		cacheDir:        cacheDir,
		offline:         slices.Contains([]string{"1", "on", "yes", "true"}, offline),
		describeTimeout: secondsFrom("HF_HUB_ETAG_TIMEOUT", 10),
		stallTimeout:    secondsFrom("HF_HUB_DOWNLOAD_TIMEOUT", 30),
		firstBackoff:    500 * time.Millisecond,
	}, nil
}

// Endpoint returns the address of the hub.
func Endpoint() string {
	return strings.TrimSpace(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"))
}

// readToken prefers the environment to `lockstep login`, and that to `hf auth login`.
func readToken(home string) string {
	logins, _ := credentials.Read() // most models need no token, and `lockstep status` reports a faulty file
	token := cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN"), logins.Key(credentials.Hub, Endpoint()))
	if path, err := expandHome(cmp.Or(os.Getenv("HF_TOKEN_PATH"), filepath.Join(home, "token"))); token == "" && err == nil {
		content, _ := os.ReadFile(path) // most users have none
		token = string(content)
	}
	return strings.Trim(token, "\ufeff \t\r\n")
}

func expandHome(path string) (string, error) {
	if path != "~" && !strings.HasPrefix(path, "~/") {
		return path, nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, path[1:]), err
}

func secondsFrom(variable string, fallback int) time.Duration {
	seconds, err := strconv.ParseInt(os.Getenv(variable), 10, 32)
	if err != nil || seconds < 1 {
		seconds = int64(fallback)
	}
	return time.Duration(seconds) * time.Second
}
