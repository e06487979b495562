package main

import (
	"testing"
	"time"
)

func TestARunTrainsOnEveryEpisode(t *testing.T) {
	m, err := run{steps: 2, staleness: 1, shortestDelay: 10 * time.Microsecond}.measure(t.Context())
	if err != nil || m.episodes != 32 {
		t.Errorf("got %+v and %v", m, err)
	}
}
