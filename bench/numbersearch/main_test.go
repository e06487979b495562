package main

import (
	"bytes"
	"os"
	"testing"
)

const template = "../../internal/templates/files/number-search"

// A warm-up on other prompts than the agent's would still train, and quietly teach less.
func TestTheTemplatesWarmupHasTodaysPromptsAndTasks(t *testing.T) {
	stored, err := os.ReadFile(template + "/warmup.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	var first bytes.Buffer
	if _, err := demonstrate(t.Context(), &first, 3, template, nil); err != nil {
		t.Fatal(err)
	}
	if first.Len() == 0 || !bytes.HasPrefix(stored, first.Bytes()) {
		t.Errorf("warmup.jsonl should start with\n%s\nIn bench/numbersearch, run: go run . %s > %[2]s/warmup.jsonl", &first, template)
	}
}
