package harness

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"

	"lockstep/internal/mcp"
	"lockstep/internal/project"
)

// A tool is a Python function or a server's.
type tool struct {
	name    string
	origin  string          // for messages
	schema  json.RawMessage // in OpenAI's shape
	sandbox bool
	server  *server // nil for a Python function
}

// A catalog is the tools that the rows of one site choose from: Python's, then each server's.
type catalog struct {
	tools    []tool
	complete bool     // false if there may be others
	offers   sync.Map // from a row's list of names to its *offer
}

// An offer is the tools of one row, in the catalog's order.
type offer struct {
	tools   []tool
	schemas json.RawMessage // nil for none
	sandbox bool            // whether one of them is a sandboxed function
}

// Offers are kept up to a size, since every row may list other tools.
const (
	maxOfferBytes = 16 << 20
	offerBytes    = 256 // about what one costs beyond its text
)

// Tools returns the list of schemas that a row is offered, in OpenAI's shape, or nil. Rows that list the
// same names may share it, so the caller must not change it.
func (h *Harness) Tools(row *project.Row) json.RawMessage { return h.offer(row).schemas }

func (h *Harness) offer(row *project.Row) *offer {
	s := h.sites[h.imageOf(row)]
	if s == nil {
		return &offer{}
	}
	key := "all"
	if row.Tools != nil {
		key = "only " + strings.Join(row.Tools, "\x00")
	}
	known, found := s.offers.Load(key)
	if found {
		return known.(*offer)
	}
	chosen := s.choose(row.Tools)
	if h.offerBytes.Add(int64(offerBytes+len(key)+2*len(chosen.schemas))) <= maxOfferBytes {
		s.offers.Store(key, chosen)
	}
	return chosen
}

func (c *catalog) choose(names []string) *offer {
	var chosen offer
	var schemas [][]byte
	for _, t := range c.tools {
		if names == nil || slices.Contains(names, t.name) {
			chosen.tools = append(chosen.tools, t)
			chosen.sandbox = chosen.sandbox || t.sandbox
			schemas = append(schemas, t.schema)
		}
	}
	if schemas != nil {
		chosen.schemas = fmt.Appendf(nil, "[%s]", bytes.Join(schemas, []byte(",")))
	}
	return &chosen
}

func find(tools []tool, name string) (tool, bool) {
	if i := slices.IndexFunc(tools, func(t tool) bool { return t.name == name }); i >= 0 {
		return tools[i], true
	}
	return tool{}, false
}

func namesOf(tools []tool) []string {
	names := make([]string, len(tools))
	for i, t := range tools {
		names[i] = t.name
	}
	return names
}

func (o *opening) addPythonTools(c *catalog) {
	c.complete = c.complete && o.code.tools.complete
	for _, f := range o.code.tools.list {
		c.tools = append(c.tools, tool{
			name: f.Name, origin: f.Position, schema: o.schemaOf(f.Name, f.Description, f.Parameters), sandbox: f.Sandbox,
		})
	}
}

func (o *opening) addServerTools(c *catalog, s *server, tools []mcp.Tool) {
	origin := "the MCP server at " + s.address.String()
	for _, t := range tools {
		if earlier, taken := find(c.tools, t.Name); taken {
			o.serverProblem(fmt.Errorf("%s has a tool %.60q, and so has %s: rename or remove one", origin, t.Name, earlier.origin))
			continue
		}
		c.tools = append(c.tools, tool{name: t.Name, origin: origin, schema: o.schemaOf(t.Name, t.Description, t.Parameters), server: s})
	}
}

// schemaOf blanks credentials in a description, which would otherwise be in every prompt.
func (o *opening) schemaOf(name, description string, parameters json.RawMessage) json.RawMessage {
	return o.secrets.InJSON(fmt.Appendf(nil, `{"type":"function","function":{"name":%s,"description":%s,"parameters":%s}}`,
		quote(name), quote(description), parameters))
}
