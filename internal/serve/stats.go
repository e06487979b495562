package serve

import (
	"lockstep/engine"
	"lockstep/internal/access"
	"lockstep/internal/host"
	"lockstep/internal/openai"
	"lockstep/internal/tinker/server"
)

// stats is the state of every part, taken without waiting for the device.
type stats struct {
	healthy bool
	panics  int
	gate    access.Stats
	engine  engine.Load
	host    host.Stats
	tinker  server.Stats
	openAI  openai.Stats
}

func (s *service) stats() stats {
	return stats{
		healthy: s.health.ok(),
		panics:  int(s.health.panics.Load()),
		gate:    s.gate.Stats(),
		engine:  s.engine.Load(),
		host:    s.host.Stats(),
		tinker:  s.tinker.Stats(),
		openAI:  s.openAI.Stats(),
	}
}

func (s stats) idle() bool { return s.tinker.Futures+s.openAI.Choices+s.gate.BodyBytes == 0 }

// series is one metric, without the prefix that all have. A name that ends in _total is a counter's.
type series struct {
	name, help string
	value      int
}

func (s stats) series() []series {
	healthy := 0
	if s.healthy {
		healthy = 1
	}
	return []series{
		{"healthy", "1 while /healthz answers ok.", healthy},
		{"panics_total", "Requests that met a bug.", s.panics},
		{"http_connections", "Open connections.", s.gate.Connections},
		{"http_body_bytes", "Bytes of large bodies that are being read or handled.", s.gate.BodyBytes},

		{"completions_running", "Completions that the engine is drawing.", s.engine.Running},
		{"completions_waiting", "Completions that wait for a place in a batch.", s.engine.Waiting},
		{"pages_used", "Pages of keys and values that hold completions or cached prefixes.", s.engine.PagesUsed},
		{"pages_limit", "Pages that were planned.", s.engine.Pages},

		{"trainers", "Adapters in training.", s.host.Trainers},
		{"trainers_on_device", "Adapters in training that are on the device.", s.host.TrainersOnDevice},
		{"samplers", "Samplers that are loaded, the base and those of --adapter included.", s.host.Samplers},
		{"samplers_on_device", "Samplers whose adapter is on the device.", s.host.SamplersOnDevice},
		{"adapter_calls_waiting", "Calls that wait for room on the device for their adapter.", s.host.Waiting},
		{"adapter_device_bytes", "Bytes of adapters on the device.", s.engine.AdapterBytes},
		{"adapter_device_limit_bytes", "Bytes that were planned for adapters on the device.", s.host.DeviceLimit},
		{"adapter_host_bytes", "Bytes of host memory that are set aside for adapters.", s.host.MemoryBytes},
		{"adapter_host_limit_bytes", "The value of --host-memory.", s.host.MemoryLimit},
		{"adapter_spilled_bytes", "Bytes of samplers that have moved to the disk.", s.host.SpilledBytes},
		{"adapter_uploads_total", "Moves of an adapter to the device.", s.host.Uploads},
		{"adapter_evictions_total", "Moves of an adapter off the device, to make room.", s.host.Evictions},

		{"tinker_sessions", "Live sessions.", s.tinker.Sessions},
		{"tinker_sessions_expired_total", "Sessions that ended by falling silent.", s.tinker.ExpiredSessions},
		{"tinker_futures", "Futures that are not finished.", s.tinker.Futures},
		{"tinker_futures_finished_total", "Futures that have finished, failed ones included.", s.tinker.Finished},
		{"tinker_futures_failed_total", "Futures that failed or were cancelled.", s.tinker.Failed},
		{"tinker_throttled_total", "Requests that were told to come back later.", s.tinker.Throttled},
		{"tinker_queue_bytes", "Bytes of unfinished requests and unfetched results.", s.tinker.QueuedBytes},
		{"tinker_result_bytes", "Bytes of fetched results that are kept for a retry.", s.tinker.ResultBytes},
		{"openai_choices", "Choices in progress on the OpenAI routes.", s.openAI.Choices},

		{"prompt_tokens_total", "Tokens of sampled prompts.", s.tinker.PromptTokens + int(s.openAI.PromptTokens)},
		{"cached_tokens_total", "Prompt tokens that were not computed again.", s.tinker.CachedTokens + int(s.openAI.CachedTokens)},
		{"sampled_tokens_total", "Tokens that were drawn for requests that finished.", s.tinker.SampledTokens + int(s.openAI.CompletionTokens)},
		{"trained_tokens_total", "Tokens that were trained on.", s.tinker.TrainedTokens},
		{"optimizer_steps_total", "Optimizer steps.", s.tinker.OptimSteps},
	}
}
