package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"lockstep/internal/tinker/wire"
)

// leastPollTime spares a service that does not hold polls open.
const leastPollTime = 50 * time.Millisecond

// future is work that a service has accepted.
type future struct{ id, route string }

// failure is work that a service has tried, and could not do.
type failure struct{ error }

// protoResult is a result that may come as protobuf.
type protoResult interface{ UnmarshalProto(encoded []byte) error }

func (c *Client) submit(ctx context.Context, r request) (future, error) {
	var accepted wire.Future
	if err := c.exchange(ctx, r, &accepted); err != nil {
		return future{}, err
	}
	if accepted.RequestID == "" {
		return future{}, c.malformed(r.route, errors.New("there is no request_id"))
	}
	return future{accepted.RequestID, r.route}, nil
}

// await decodes a future's result, once there is one.
func (c *Client) await(ctx context.Context, f future, result any) error {
	poll, err := jsonRequest("retrieve_future", wire.FutureRequest{RequestID: f.id})
	if err != nil {
		return err
	}
	if _, ok := result.(protoResult); ok {
		poll.accept = wire.Protobuf + ", " + wire.JSON
	}
	for {
		start := time.Now()
		answer, err := c.send(ctx, poll, http.StatusRequestTimeout)
		if err != nil {
			return err
		}
		if done, err := c.decodeResult(f, answer, result); done {
			return err
		}
		sleep(ctx, leastPollTime-time.Since(start))
	}
}

func (c *Client) decodeResult(f future, answer reply, result any) (done bool, err error) {
	if proto, ok := result.(protoResult); ok && answer.status == http.StatusOK && strings.HasPrefix(answer.header.Get("Content-Type"), wire.Protobuf) {
		return true, c.malformed(f.route, proto.UnmarshalProto(answer.body))
	}
	var outcome struct {
		Type       string  `json:"type"`
		QueueState string  `json:"queue_state"`
		Error      *string `json:"error"`
	}
	switch err := json.Unmarshal(answer.body, &outcome); {
	case answer.status == http.StatusRequestTimeout || outcome.Type == "try_again":
		if strings.HasPrefix(outcome.QueueState, "paused") {
			c.notice("%s is busy, so this waits: %.100s", c.url, outcome.QueueState)
		}
		return false, nil
	case err != nil:
		return true, c.malformed(f.route, err)
	case outcome.Error != nil:
		return true, failure{fmt.Errorf("%s failed at %s: %.2000s", f.route, c.url, *outcome.Error)}
	}
	return true, c.malformed(f.route, json.Unmarshal(answer.body, result))
}
