package wire

// ClientConfigRequest is the body of client/config and client/dynamic_config.
type ClientConfigRequest struct {
	SDKVersion string `json:"sdk_version"`
}

// ClientConfig answers client/config. A flag that is left out keeps the client's default.
type ClientConfig struct {
	ProtobufRequests   bool        `json:"proto_write_fwdbwd,omitempty"`
	ForwardViaBackward bool        `json:"fwd_via_fwdbwd,omitempty"`
	ParallelChunks     *bool       `json:"parallel_fwdbwd_chunks,omitempty"`
	MaxChunkData       int         `json:"fwdbwd_max_chunk_len,omitempty"`
	MaxChunkBytes      int         `json:"fwdbwd_max_chunk_bytes_count,omitempty"`
	Lockstep           *Extensions `json:"lockstep,omitempty"`
}

// ExtensionsVersion changes when an extension changes its meaning.
const ExtensionsVersion = 1

// Extensions is how a Lockstep server makes itself known.
type Extensions struct {
	Version    int     `json:"version"`
	Model      string  `json:"model"`
	Device     string  `json:"device"` // its kind: cpu or cuda
	DeviceName string  `json:"device_name"`
	Context    int     `json:"context"`
	Vocab      int     `json:"vocab"`
	MaxRank    int     `json:"max_rank"`
	Packing    Packing `json:"packing"`
}

// Packing is engine.Packing, on which a gradient's last bits depend.
type Packing struct {
	BatchRows int `json:"batch_rows"`
	MaxRows   int `json:"max_rows"`
	LogitRows int `json:"logit_rows"`
}

// DynamicConfig answers client/dynamic_config.
type DynamicConfig struct {
	CancelSamples bool `json:"sample_cancel_enabled"`
}

// Capabilities answers get_server_capabilities.
type Capabilities struct {
	Models []SupportedModel `json:"supported_models"`
}

// SupportedModel is a base model that a server offers.
type SupportedModel struct {
	Name       string `json:"model_name"`
	Context    int    `json:"max_context_length,omitempty"`
	Trainable  *bool  `json:"trainable,omitempty"`
	Sampleable *bool  `json:"sampleable,omitempty"`
}

// CreateSessionRequest is the body of create_session.
type CreateSessionRequest struct {
	Tags        []string       `json:"tags"`
	Metadata    map[string]any `json:"user_metadata"`
	SDKVersion  string         `json:"sdk_version"`
	Project     string         `json:"project_id,omitempty"`
	DisplayName string         `json:"display_name,omitempty"`
}

// FinishRequest is the body of sessions/{id}/finish.
type FinishRequest struct {
	Reason FinishReason `json:"reason"`
	Detail string       `json:"detail,omitempty"`
}

// FinishReason says how a session ended.
type FinishReason struct {
	Type string `json:"type"` // "success", "errored" or "interrupted"
}

// Session answers create_session, and is the body of session_heartbeat.
type Session struct {
	SessionID string `json:"session_id"`
}

// Status answers healthz and telemetry.
type Status struct {
	Status string `json:"status"`
}

// Problem is the body of a reply whose status is an error.
type Problem struct {
	Detail string `json:"detail"`
}
