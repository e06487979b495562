package console

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"
)

const hostile = "a\x1b[2J\r\a\u009b31m\u202e\x7fé\n\tb"

func TestEscape(t *testing.T) {
	if got, want := Escape(hostile+"\r\n\x9b"), `a\x1b[2J\r\a\u009b31m\u202e\x7fé`+"\n\tb\n\ufffd"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got, want := Line("é\nlong text", 9), `é\nlon...`; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestJSONIsInertAndLossless(t *testing.T) {
	var line bytes.Buffer
	if err := WriteJSON(&line, hostile); err != nil {
		t.Fatal(err)
	}
	var back string
	if err := json.Unmarshal(line.Bytes(), &back); err != nil || back != hostile {
		t.Errorf("%s reads back as %q, %v", &line, back, err)
	}
	if strings.ContainsFunc(strings.TrimSuffix(line.String(), "\n"), active) {
		t.Errorf("%q holds a control character", &line)
	}
}

func TestForeignOutputComesInWholeEscapedLines(t *testing.T) {
	var out bytes.Buffer
	c := New(&out)
	_, _ = c.Write([]byte("one\ncaf\xc3"))
	c.Printf("ours")
	_, _ = fmt.Fprint(c, "\xa9\x1b\nrest")
	c.Flush()
	if want := "one\nours\ncafé\\x1b\nrest\n"; out.String() != want {
		t.Errorf("got %q, want %q", &out, want)
	}
}

func TestPlainProgress(t *testing.T) {
	var out bytes.Buffer
	c := New(&out)
	quiet := c.Start("evaluating", 4, time.Hour)
	quiet.Update(1)
	quiet.Close()
	p := c.Start("step", 4, 0)
	p.started = p.started.Add(-time.Hour)
	p.Update(1, "reward 0.5")
	p.Update(4)
	p.Close()
	if want := "step 1/4  reward 0.5  3h00m left\nstep 4/4\n"; out.String() != want {
		t.Errorf("got %q, want %q", &out, want)
	}
}
