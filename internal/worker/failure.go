package worker

import (
	"errors"
	"path/filepath"
	"strings"
	"unicode"
)

// ErrUnavailable matches a Failure that is not the function's doing: no worker could be had to run it.
var ErrUnavailable = errors.New("no Python worker is available")

// Failure says why a call or an import failed, in one line.
type Failure struct {
	Position string // the path of a project's file, usually with a line
	Text     string // fit to be shown to the model
	TimedOut bool

	advice      string // for the user only
	cause       error
	unavailable bool
}

func (f *Failure) Error() string {
	if f.advice != "" {
		return f.Position + ": " + f.Text + " (" + f.advice + ")"
	}
	return f.Position + ": " + f.Text
}

func (f *Failure) Unwrap() error { return f.cause }

// Is makes errors.Is recognise ErrUnavailable.
func (f *Failure) Is(target error) bool { return f.unavailable && target == ErrUnavailable }

func (p *Pool) unavailable(position string, cause error) *Failure {
	failure := p.failure(position, cause)
	failure.unavailable = true
	return failure
}

func (p *Pool) failure(position string, cause error) *Failure {
	if !filepath.IsAbs(position) { // as it is in an installed package
		position = filepath.Join(p.options.Dir, position)
	}
	return &Failure{Position: oneLine(position), Text: oneLine(cause.Error()), cause: cause}
}

// oneLine keeps a message that quotes the model's text from moving the terminal's cursor.
func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
}
