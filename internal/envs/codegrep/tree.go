package codegrep

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

// Limits on what a function reads and shows.
const (
	maxFileBytes    = 1 << 20
	maxPatternBytes = 500
	pageBytes       = 6000
	pageLines       = 200
	lineBytes       = 300
	searchLines     = 40
	searchBatch     = 16 << 20 // bytes of files that a search holds at once
)

type file struct {
	path string
	id   string // of its blob
	size int
}

// tree is the files of one commit. A link is a file that holds its destination.
type tree struct {
	files    []file // by path
	contents func(ctx context.Context, files []file) ([][]byte, error)
}

func (t *tree) find(name string) (int, bool) {
	return slices.BinarySearchFunc(t.files, name, func(f file, name string) int { return cmp.Compare(f.path, name) })
}

// under returns the file of that name, or else the files below that folder and the prefix that they share.
func (t *tree) under(name string) (files []file, prefix string, err error) {
	clean := path.Clean(name)
	if clean == "." || clean == "/" {
		return t.files, "", nil
	}
	if i, found := t.find(clean); found {
		return t.files[i : i+1], "", nil
	}
	first, _ := t.find(clean + "/")
	end, _ := t.find(clean + "0") // the character after the slash
	if first == end {
		return nil, "", fmt.Errorf("the repository has no %.200q: give a path from its top, without wildcards", name)
	}
	return t.files[first:end], clean + "/", nil
}

// page collects a bounded run of numbered lines.
type page struct {
	start, limit int
	seen         int
	full         bool
	text         strings.Builder
}

// add reports whether there is room for more.
func (p *page) add(line string) bool {
	if p.seen++; p.seen < p.start {
		return true
	}
	if len(line) > lineBytes {
		line = line[:lineBytes] + "..."
	}
	line = strings.ToValidUTF8(line, "?")
	const noteBytes = 50
	if p.full = p.seen-p.start >= p.limit || p.text.Len()+len(line) > pageBytes-noteBytes; p.full {
		fmt.Fprintf(&p.text, "(more with start=%d)\n", p.seen)
		return false
	}
	p.text.WriteString(line + "\n")
	return true
}

func (p *page) String() string {
	if p.text.Len() == 0 && p.seen > 0 {
		return fmt.Sprintf("(the last is number %d)", p.seen)
	}
	return cmp.Or(strings.TrimSuffix(p.text.String(), "\n"), "(nothing)")
}

func (t *tree) list(_ context.Context, r request) (string, error) {
	files, prefix, err := t.under(r.Path)
	if err != nil {
		return "", err
	}
	shown, previous := &page{start: r.Start, limit: pageLines}, ""
	for _, f := range files {
		entry := f.path
		if slash := strings.IndexByte(entry[len(prefix):], '/'); slash >= 0 && !r.Recursive && entry != path.Clean(r.Path) {
			entry = entry[:len(prefix)+slash+1]
		}
		if entry != previous && !shown.add(entry) {
			break
		}
		previous = entry
	}
	return shown.String(), nil
}

func (t *tree) read(ctx context.Context, r request) (string, error) {
	i, found := t.find(path.Clean(r.Path))
	if !found {
		return "", fmt.Errorf("the repository has no file %.200q: give a path from its top", r.Path)
	}
	if t.files[i].size > maxFileBytes {
		return "", fmt.Errorf("the file is larger than %d MiB, and cannot be read or searched", maxFileBytes>>20)
	}
	contents, err := t.contents(ctx, t.files[i:i+1])
	if err != nil {
		return "", err
	}
	if isBinary(contents[0]) {
		return "(not a text file)", nil
	}
	shown := &page{start: r.Start, limit: min(r.Lines, pageLines)}
	for line := range bytes.Lines(contents[0]) {
		if !shown.add(fmt.Sprintf("%d: %s", shown.seen+1, bytes.TrimRight(line, "\r\n"))) {
			break
		}
	}
	return shown.String(), nil
}

func isBinary(content []byte) bool { return bytes.IndexByte(content, 0) >= 0 }

func (t *tree) search(ctx context.Context, r request) (string, error) {
	if r.Pattern == "" || len(r.Pattern) > maxPatternBytes {
		return "", fmt.Errorf("pattern must have 1 to %d bytes", maxPatternBytes)
	}
	pattern, err := regexp.Compile(r.Pattern)
	if err != nil {
		return "", fmt.Errorf("%w; put a backslash before a character to find it as it is", err)
	}
	files, _, err := t.under(r.Path)
	if err != nil {
		return "", err
	}
	files = slices.DeleteFunc(slices.Clone(files), func(f file) bool { return f.size > maxFileBytes })
	shown := &page{start: r.Start, limit: searchLines}
	for len(files) > 0 && !shown.full {
		count := 0
		for size := 0; count < len(files) && size < searchBatch; count++ {
			size += files[count].size
		}
		contents, err := t.contents(ctx, files[:count])
		if err != nil {
			return "", err
		}
		for i := 0; i < count && !shown.full; i++ {
			if err := searchFile(ctx, shown, pattern, files[i].path, contents[i]); err != nil {
				return "", err
			}
		}
		files = files[count:]
	}
	return shown.String(), nil
}

func searchFile(ctx context.Context, shown *page, pattern *regexp.Regexp, name string, content []byte) error {
	if opening, _ := pattern.LiteralPrefix(); !bytes.Contains(content, []byte(opening)) || isBinary(content) {
		return nil
	}
	number := 0
	for line := range bytes.Lines(content) {
		number++
		found := matches(ctx, pattern, bytes.TrimRight(line, "\r\n"))
		if err := ctx.Err(); err != nil {
			return err
		}
		if found && !shown.add(fmt.Sprintf("%s:%d: %s", name, number, bytes.TrimSpace(line))) {
			break
		}
	}
	return nil
}

// matches gives up when ctx ends: a pattern with large repeats takes minutes over a minified file's one line.
func matches(ctx context.Context, pattern *regexp.Regexp, line []byte) bool {
	if len(line) <= lineBytes {
		return pattern.Match(line)
	}
	return pattern.MatchReader(endingReader{ctx, bytes.NewReader(line)})
}

// endingReader ends with its context.
type endingReader struct {
	ctx  context.Context
	text *bytes.Reader
}

func (r endingReader) ReadRune() (rune, int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, 0, err
	}
	return r.text.ReadRune()
}
