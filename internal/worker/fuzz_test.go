package worker

import (
	"bytes"
	"fmt"
	"testing"
)

// FuzzReplies gives any bytes to the reader of a worker's replies. There is no process, so none is started or killed.
func FuzzReplies(f *testing.F) {
	line := func(id int, kind, more string) string {
		return fmt.Sprintf(`{"version":%d,"id":%d,"kind":%q%s}`+"\n", protocolVersion, id, kind, more)
	}
	f.Add([]byte("a wrapper's greeting\n" + line(1, kindStarted, "") + line(1, kindWaiting, "") + line(1, kindDone, `,"score":0.5`)))
	f.Add([]byte(line(2, kindExtended, `,"remaining":1`) + line(2, kindExpired, `,"stuck":true`) + line(2, kindFailed, "")))
	f.Add([]byte(line(1, kindDone, `,"rewards":{"a":{}},"tools":[{}]`) + "\n" + line(0, kindEnded, `,"status":-9`)))
	f.Fuzz(func(t *testing.T, stream []byte) {
		flights := []*flight{{id: 1, replies: make(chan reply, 3)}, {id: 2, replies: make(chan reply, 3)}}
		p := &process{flights: map[int]*flight{1: flights[0], 2: flights[1]}}
		var output bytes.Buffer
		last, greeted := p.read(bytes.NewReader(stream), &output)
		if (last.Kind != "" && last.Kind != kindEnded) || output.Len() > len(stream)+1 {
			t.Errorf("got the last words %+v and %d bytes of output", last, output.Len())
		}
		for _, f := range flights {
			for len(f.replies) > 0 {
				answer := <-f.replies
				if !greeted || answer.ID != f.id || answer.Version != protocolVersion || (answer.final() && len(f.replies) > 0) {
					t.Errorf("request %d got %+v, with %d more to come", f.id, answer, len(f.replies))
				}
			}
		}
	})
}
