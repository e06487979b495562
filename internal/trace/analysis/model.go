package analysis

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"lockstep/internal/secret"
	"lockstep/internal/trace"
)

const (
	requestTimeout = 10 * time.Minute
	maxReplyBytes  = 4 << 20
	maxReplyTokens = 4096
	attempts       = 3
)

// Model is a chat model behind an OpenAI-compatible URL. It is safe for concurrent use.
type Model struct {
	URL, Name, Key string
	Cache          string          // a folder of replies
	Secrets        *secret.Blanker // kept out of what is sent, cached and shown
	Passes         int             // of clustering
}

// ask hands the model's reply to use. A reply is cached only if use takes it.
func (m *Model) ask(ctx context.Context, instructions, material string, use func(reply string) error) error {
	request, err := json.Marshal(map[string]any{
		"model": m.Name, "max_completion_tokens": maxReplyTokens,
		"messages": []map[string]string{
			{"role": "system", "content": instructions}, {"role": "user", "content": m.Secrets.Blank(material)},
		},
	})
	if err != nil {
		return err
	}
	path := filepath.Join(m.Cache, fmt.Sprintf("%x.txt", sha256.Sum256(append([]byte(m.URL), request...))))
	if cached, err := os.ReadFile(path); err == nil && len(cached) > 0 && use(string(cached)) == nil {
		return nil
	}
	reply, err := m.complete(ctx, request)
	if err == nil {
		err = use(reply)
	}
	if err != nil {
		return fmt.Errorf("asking %s at %s: %w", m.Name, m.URL, err)
	}
	if err := store(path, reply); err != nil {
		return fmt.Errorf("caching a reply: %w; name another folder with --analysis-cache", err)
	}
	return nil
}

// store writes in one step, so that a reply is never read in part.
func store(path, reply string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".partial-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.WriteString(reply)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// complete tries again when the service is busy.
func (m *Model) complete(ctx context.Context, request []byte) (string, error) {
	for attempt := 1; ; attempt++ {
		status, body, err := m.post(ctx, request)
		busy := status == http.StatusTooManyRequests || status >= http.StatusInternalServerError
		switch {
		case err != nil:
			return "", err
		case status == http.StatusOK:
			reply, err := replyIn(body)
			return m.Secrets.Blank(reply), err
		case !busy || attempt == attempts:
			return "", fmt.Errorf("status %d: %s%s", status, trace.Brief(m.Secrets.Blank(string(body)), 300), hints[status])
		}
		select {
		case <-ctx.Done():
			return "", ctx.Err()
		case <-time.After(time.Duration(attempt*attempt) * time.Second):
		}
	}
}

var hints = map[int]string{
	http.StatusUnauthorized: "; store a key with `lockstep login URL`, or set OPENAI_API_KEY",
	http.StatusNotFound:     "; check the model's name, and that the URL is the one before /chat/completions, which often ends in /v1",
}

func (m *Model) post(ctx context.Context, body []byte) (status int, reply []byte, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, m.URL+"/chat/completions", bytes.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if m.Key != "" {
		request.Header.Set("Authorization", "Bearer "+m.Key)
	}
	// A redirect would send the rollouts to an address that the user did not name.
	client := http.Client{Timeout: requestTimeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	reply, err = io.ReadAll(io.LimitReader(response.Body, maxReplyBytes))
	return response.StatusCode, reply, err
}

// replyIn returns a completion's text without its thinking.
func replyIn(body []byte) (string, error) {
	var completion struct {
		Choices []struct{ Message struct{ Content string } }
	}
	if json.Unmarshal(body, &completion) != nil || len(completion.Choices) == 0 {
		return "", errors.New("the answer is not a chat completion")
	}
	text := completion.Choices[0].Message.Content
	if _, after, thought := strings.Cut(text, "</think>"); thought {
		text = after
	}
	if text = strings.TrimSpace(text); text == "" {
		return "", errors.New("the reply is empty")
	}
	return text, nil
}

// objectIn decodes the JSON object in a reply, around which models put fences and remarks.
func objectIn(reply string, target any) error {
	start := strings.IndexByte(reply, '{')
	if start < 0 || json.NewDecoder(strings.NewReader(reply[start:])).Decode(target) != nil {
		return fmt.Errorf("the reply is not the JSON that was asked for: %s", trace.Brief(reply, 100))
	}
	return nil
}
