package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"lockstep/internal/platform"
)

var errCorrupt = errors.New("the bytes received do not have the size and checksum that the hub announced")

// install puts a file into its revision's folder, and downloads it unless its blob is cached.
func (d *downloader) install(ctx context.Context, file remoteFile) error {
	path := filepath.Join(d.cache.snapshot(file.commit), file.name)
	if isCached(path) {
		return nil
	}
	lock, err := d.cache.lock(ctx, file.etag, func() {
		_, _ = fmt.Fprintf(d.options.Progress, "Waiting for another process that is downloading %s\n", file.name)
	})
	if err != nil {
		return fmt.Errorf("cannot write to the cache (%w): set HF_HOME to a folder of your own", err)
	}
	defer func() { _ = lock.Close() }()
	if isCached(path) {
		return nil
	}
	if info, err := os.Stat(d.cache.blob(file.etag)); err != nil || info.Size() != file.size {
		err := d.download(ctx, file)
		if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
			return fmt.Errorf("downloading %s: %w; make room and run the command again to resume, or set HF_HOME to a folder on a larger disk",
				file.name, err)
		}
		if err != nil {
			return fmt.Errorf("downloading %s: %w; run the command again to resume", file.name, err)
		}
	}
	return d.cache.link(path, file.etag)
}

// download creates a file's blob, starting from whatever an earlier download left of it.
func (d *downloader) download(ctx context.Context, file remoteFile) error {
	blob := d.cache.blob(file.etag)
	if err := os.MkdirAll(filepath.Dir(blob), 0o777); err != nil {
		return err
	}
	partial, err := os.OpenFile(blob+".incomplete", os.O_CREATE|os.O_RDWR|os.O_APPEND, 0o666)
	if err != nil {
		return err
	}
	defer func() { _ = partial.Close() }()
	info, err := partial.Stat()
	if err != nil {
		return err
	}
	t := &transfer{client: d.client, file: file, partial: partial, have: info.Size()}
	t.progress = newProgress(d.options.Progress, d.client.model+"/"+file.name, file.size, t.have)
	defer t.progress.close()

	err = t.complete(ctx)
	if errors.Is(err, errCorrupt) && info.Size() > 0 {
		err = t.complete(ctx) // the fault may have been in the part left from before
	}
	if err != nil {
		return err
	}
	if err := errors.Join(partial.Sync(), partial.Close()); err != nil {
		return err
	}
	return platform.Rename(partial.Name(), blob)
}

// transfer appends a remote file to a partial one.
type transfer struct {
	client   *client
	file     remoteFile
	partial  *os.File
	have     int64 // the size of partial
	progress *progress
}

// complete fetches the missing bytes and checks the whole. If that is corrupt, it is discarded.
func (t *transfer) complete(ctx context.Context) error {
	furthest := t.have
	for attempt := 1; t.file.size < 0 || t.have < t.file.size; attempt++ {
		err := t.fetchRest(ctx)
		if err == nil {
			break
		}
		if t.have > furthest {
			furthest, attempt = t.have, 1
		}
		if !t.client.waitToRetry(ctx, attempt, err) {
			return err
		}
	}
	err := t.verify()
	if errors.Is(err, errCorrupt) {
		return errors.Join(err, t.restart())
	}
	return err
}

func (t *transfer) restart() error {
	if t.have == 0 {
		return nil
	}
	t.have = 0
	return os.Truncate(t.partial.Name(), 0) // Windows does not truncate through a handle that appends
}

// fetchRest makes one request for the missing bytes.
func (t *transfer) fetchRest(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timeout := t.client.stallTimeout
	watchdog := time.AfterFunc(timeout, func() { cancel(fmt.Errorf("no data for %v", timeout)) })
	defer watchdog.Stop()

	response, err := t.client.request(ctx, http.MethodGet, t.file.commit, t.file.name, t.have)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	resumed := strings.HasPrefix(response.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", t.have))
	switch status := response.StatusCode; {
	case status == http.StatusPartialContent && resumed:
	case status == http.StatusOK: // also from a server that ignores ranges
		if err := t.restart(); err != nil {
			return err
		}
	case status == http.StatusPartialContent || status == http.StatusRequestedRangeNotSatisfiable:
		return errors.Join(&networkError{errors.New("the server did not send the range asked for")}, t.restart())
	default:
		return newStatusError(response)
	}
	return t.receive(response.Body, func() { watchdog.Reset(timeout) })
}

func (t *transfer) receive(body io.Reader, onData func()) error {
	limit := int64(math.MaxInt64)
	if t.file.size >= 0 {
		limit = t.file.size
	}
	buffer := make([]byte, 1<<18)
	for t.have <= limit { // verify reports any excess
		count, readErr := body.Read(buffer)
		written, err := t.partial.Write(buffer[:count])
		t.have += int64(written)
		if err != nil {
			return err
		}
		if count > 0 {
			onData()
			t.progress.set(t.have)
		}
		switch {
		case errors.Is(readErr, io.EOF) && t.have >= t.file.size:
			return nil
		case readErr != nil:
			return &networkError{fmt.Errorf("the connection broke after %s: %w", formatBytes(t.have), readErr)}
		}
	}
	return nil
}

// verify checks the size, and the checksum if the etag has the form of one.
func (t *transfer) verify() error {
	if t.file.size >= 0 && t.have != t.file.size {
		return errCorrupt
	}
	return verify(t.partial, t.have, t.file.etag)
}
