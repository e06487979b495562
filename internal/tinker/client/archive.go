package client

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"

	"lockstep/lora"
)

const (
	// archiveRoute stands in errors for a signed link.
	archiveRoute = "the archive"
	maxRedirects = 5
	// archiveSlack is room for the config, the tensors' names and whatever else an archive holds.
	archiveSlack = 64 << 20
	// archiveBytesPerParameter is twice an fp32 value, as a service may give each expert's gate and up an A of their own.
	archiveBytesPerParameter = 8
)

// checkpointRoute turns tinker://RUN/KIND/NAME into its REST route.
func checkpointRoute(saved string) (string, error) {
	rest, ok := strings.CutPrefix(saved, "tinker://")
	parts := strings.Split(rest, "/")
	if !ok || len(parts) != 3 {
		return "", fmt.Errorf("%.200q is not a path like tinker://RUN/weights/NAME", saved)
	}
	return path.Join("training_runs", url.PathEscape(parts[0]), "checkpoints", url.PathEscape(parts[1]), url.PathEscape(parts[2])), nil
}

// Delete removes what Trainer.Save left on the service.
func (c *Client) Delete(ctx context.Context, s Saved) error {
	var errs []error
	for _, saved := range []string{s.State, s.Sampler} {
		route, err := checkpointRoute(saved)
		if err == nil {
			_, err = c.send(ctx, request{method: http.MethodDelete, route: route}, http.StatusNotFound)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// Download returns a saved adapter, for a model with the given sites. It should have so many parameters.
func (c *Client) Download(ctx context.Context, s Saved, sites []lora.Site, parameters int) (w *lora.Weights, err error) {
	dir, err := os.MkdirTemp("", "lockstep-adapter-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	link, err := c.archiveLink(ctx, s.Sampler)
	if err == nil {
		err = c.retry(ctx, func(ctx context.Context) error {
			return c.fetch(ctx, link, maxRedirects, func(archive io.Reader) error {
				return extract(dir, io.LimitReader(archive, archiveBytesPerParameter*int64(parameters)+archiveSlack))
			})
		})
	}
	if err == nil {
		w, err = lora.Read(dir, sites)
	}
	if err != nil {
		return nil, fmt.Errorf("downloading %s: %w", s.Sampler, err)
	}
	return w, nil
}

func (c *Client) archiveLink(ctx context.Context, saved string) (*url.URL, error) {
	route, err := checkpointRoute(saved)
	if err != nil {
		return nil, err
	}
	route += "/archive"
	answer, err := c.send(ctx, request{method: http.MethodGet, route: route}, http.StatusFound)
	if err != nil {
		return nil, err
	}
	link := struct{ URL string }{answer.header.Get("Location")}
	if answer.status != http.StatusFound {
		if err := json.Unmarshal(answer.body, &link); err != nil {
			return nil, c.malformed(route, err)
		}
	}
	// Lockstep serves its own archives, but knows neither the prefix, the host nor the TLS of a proxy before it.
	if signed, err := url.Parse(link.URL); err == nil && link.URL != "" && c.isLockstep() {
		link.URL = c.url + signed.RequestURI()
	}
	asked, err := url.Parse(c.url + "/api/v1/" + route)
	if err != nil {
		return nil, err
	}
	return follow(asked, link.URL)
}

// follow keeps the link out of its error, because it is signed.
func follow(from *url.URL, location string) (*url.URL, error) {
	link, err := from.Parse(location)
	if err != nil || location == "" || link.Scheme != "https" && link.Scheme != from.Scheme {
		return nil, errors.New("the link to the archive is malformed, or less secure than the service's address")
	}
	return link, nil
}

// fetch sends no key, wherever the link leads.
func (c *Client) fetch(ctx context.Context, link *url.URL, redirects int, read func(io.Reader) error) error {
	call, err := http.NewRequestWithContext(ctx, http.MethodGet, link.String(), nil)
	if err != nil {
		return errors.New("the link to the archive is malformed")
	}
	var next *url.URL
	err = c.roundTrip(call, func(response *http.Response, body io.Reader) (err error) {
		switch {
		case response.StatusCode == http.StatusOK:
			return read(body)
		case response.StatusCode/100 == 3 && redirects > 0:
			next, err = follow(link, response.Header.Get("Location"))
			return err
		}
		return &refusal{reply{status: response.StatusCode, header: response.Header}, archiveRoute}
	})
	if next == nil {
		return err
	}
	return c.fetch(ctx, next, redirects-1, read)
}

// extract takes the two files of a PEFT adapter. No name in the archive becomes a path.
func extract(dir string, archive io.Reader) error {
	for entries := tar.NewReader(archive); ; {
		entry, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		name := path.Base(entry.Name)
		if entry.Typeflag != tar.TypeReg || name != "adapter_config.json" && name != "adapter_model.safetensors" {
			continue
		}
		file, err := os.Create(filepath.Join(dir, name))
		if err != nil {
			return err
		}
		_, err = io.Copy(file, entries)
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
	}
}
