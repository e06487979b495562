package wire

// Future is the immediate answer of a route that does work. The result comes from retrieve_future.
type Future struct {
	RequestID   string   `json:"request_id"`
	ModelID     string   `json:"model_id,omitempty"`
	SequenceIDs []string `json:"sample_sequence_ids,omitempty"` // of asample: one for each sample
}

// FutureRequest is the body of retrieve_future and cancel_future.
type FutureRequest struct {
	RequestID string `json:"request_id"`
}

// TryAgain answers retrieve_future, with status 408, while the work is not done.
type TryAgain struct {
	Type       string `json:"type"` // always "try_again"
	RequestID  string `json:"request_id"`
	QueueState string `json:"queue_state"`
	Reason     string `json:"queue_state_reason,omitempty"`
}

// Failure answers retrieve_future, with status 200 and always as JSON, for work that failed.
type Failure struct {
	Error    string `json:"error"`
	Category string `json:"category"` // "user", "server" or "unknown"
}
