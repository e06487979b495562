package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ardanlabs/jinja"
)

const (
	maxCachedToolsets = 256
	// maxCachedToolBytes counts their JSON. Parsed, it takes many times that, and a server's clients choose it.
	maxCachedToolBytes = 4 << 20
)

// toolset is Options.Tools, parsed. It is shared, and must not be changed.
type toolset struct {
	schemas  jinja.Value // a list, or None
	preamble string      // for Harmony, or a template that ignores tools
	toJSON   jinja.Value // the tojson filter, which writes each of these schemas only once
}

func parseToolset(tools json.RawMessage, plain func(jinja.Value) jinja.Value) (toolset, error) {
	schemas, err := parseJSON(tools)
	if err != nil {
		return toolset{}, fmt.Errorf("tools: %w", err)
	}
	if schemas.IsNone() {
		return toolset{schemas: schemas}, nil
	}
	notObject := func(tool jinja.Value) bool { return !tool.IsDict() }
	if !schemas.IsList() || slices.ContainsFunc(schemas.AsList().Items, notObject) {
		return toolset{}, errors.New(`tools must be a list of schemas like {"type": "function", "function": {...}}`)
	}
	if plain != nil {
		schemas = plain(schemas)
	}
	list := schemas.AsList().Items
	return toolset{schemas, hermesPreamble(list), rememberingToJSON(list)}, nil
}

// rememberingToJSON returns a tojson that keeps its latest text for each of some objects that never change.
func rememberingToJSON(objects []jinja.Value) jinja.Value {
	type written struct {
		style jsonStyle
		text  jinja.Value
	}
	latest := map[*jinja.Dict]*atomic.Pointer[written]{}
	for _, object := range objects {
		latest[object.AsDict()] = new(atomic.Pointer[written])
	}
	return jinja.NewCallable("tojson", func(args []jinja.Value, keywords map[string]jinja.Value) (jinja.Value, error) {
		if !args[0].IsDict() || latest[args[0].AsDict()] == nil {
			return toJSON(args, keywords)
		}
		slot, style := latest[args[0].AsDict()], requestedStyle(args, keywords)
		if err := style.check(); err != nil {
			return jinja.Undefined(), err
		}
		known := slot.Load()
		if known == nil || known.style != style {
			known = &written{style, jinja.NewString(style.format(args[0]))}
			slot.Store(known)
		}
		return known.text, nil
	})
}

func (t toolset) offered() bool {
	return t.schemas.IsList() && t.schemas.AsList().Len() > 0
}

// function returns the name, description and parameters of one of the offered tools, or Undefined.
func (t toolset) function(name string) jinja.Value {
	for _, schema := range t.schemas.AsList().Items {
		if function := functionOf(schema); stringField(function, "name") == name {
			return function
		}
	}
	return jinja.Undefined()
}

// functionOf takes a schema or a call out of OpenAI's {"type": "function", "function": ...}, if it is in one.
func functionOf(wrapped jinja.Value) jinja.Value {
	if function := field(wrapped, "function"); function.IsDict() {
		return function
	}
	return wrapped
}

// toolsetCache spares parsing the same tools for each row. When full it starts afresh.
type toolsetCache struct {
	plain   func(jinja.Value) jinja.Value // if set, keeps schemas from spelling markup: a server may have written them
	harmony bool                          // the preamble is Harmony's

	mutex  sync.Mutex
	parsed map[string]toolset
	bytes  int // of the keys
}

func (c *toolsetCache) get(tools json.RawMessage) (toolset, error) {
	if len(tools) == 0 {
		return toolset{schemas: jinja.None()}, nil
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if set, ok := c.parsed[string(tools)]; ok {
		return set, nil
	}
	set, err := parseToolset(tools, c.plain)
	if err == nil && c.harmony && set.offered() {
		set.preamble, err = harmonyTools(set.schemas.AsList().Items)
	}
	if err != nil {
		return set, err
	}
	if c.parsed == nil || len(c.parsed) >= maxCachedToolsets || c.bytes > maxCachedToolBytes {
		c.parsed, c.bytes = map[string]toolset{}, 0
	}
	c.bytes += len(tools)
	c.parsed[string(tools)] = set
	return set, nil
}
