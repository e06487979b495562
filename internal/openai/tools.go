package openai

import (
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"slices"
)

// toolUse is what a request allows and demands of calls.
type toolUse struct {
	schemas  json.RawMessage // nil without tools
	maxCalls int             // of one choice; with 0, the model is not shown the tools
	forced   bool            // the reply starts as a call,
	name     string          // of this tool, unless the model may choose
}

// givenTool is what is checked of a tool, or of a tool_choice that names one. The template gets all of a tool.
type givenTool struct {
	Type     string `json:"type"`
	Function struct {
		Name   string `json:"name"`
		Strict bool   `json:"strict"`
	} `json:"function"`
}

// toolName is wider than the API's rule, to let in MCP's names. Every syntax of calls can write these unescaped.
var toolName = regexp.MustCompile(`^[\w.:/-]{1,128}$`)

func readToolUse(p *params) toolUse {
	for _, name := range []string{"functions", "function_call"} {
		if p.take(name) != nil {
			p.refuse(unsupported(name, "is not supported: use tools and tool_choice"))
		}
	}
	use := toolUse{maxCalls: math.MaxInt}
	schemas := p.take("tools")
	names := readToolNames(p, schemas)
	if len(names) > 0 {
		use.schemas = schemas
	}
	if !p.flag("parallel_tool_calls", true) {
		use.maxCalls = 1
	}
	use.readChoice(p, names)
	return use
}

func readToolNames(p *params, schemas json.RawMessage) (names []string) {
	if schemas == nil {
		return nil
	}
	var tools []givenTool
	if len(schemas) > maxToolBytes || json.Unmarshal(schemas, &tools) != nil || len(tools) > maxTools {
		p.refuse(invalid("tools", `must be a list like [{"type": "function", "function": {"name": ...}}],`+
			" of at most %d tools and %d bytes", maxTools, maxToolBytes))
		return nil
	}
	for i, tool := range tools {
		switch param := fmt.Sprintf("tools[%d]", i); {
		case tool.Type != "function":
			p.refuse(unsupported(param+".type", `must be "function": other tools are not supported`))
		case !toolName.MatchString(tool.Function.Name):
			p.refuse(invalid(param+".function.name", "must be 1 to 128 letters, digits or any of _ - . : /"))
		case tool.Function.Strict:
			p.refuse(unsupported(param+".function.strict",
				"is not supported, because sampling is not held to a schema: leave it out, or set it to false"))
		}
		names = append(names, tool.Function.Name)
	}
	return names
}

func (use *toolUse) readChoice(p *params, names []string) {
	value := p.take("tool_choice")
	var word string
	var named givenTool
	switch isWord := json.Unmarshal(value, &word) == nil; {
	case value == nil, word == "auto":
	case word == "none":
		use.maxCalls = 0
	case word == "required":
		if use.forced = true; len(names) == 0 {
			p.refuse(invalid("tool_choice", "demands a call, but there are no tools"))
		} else if len(names) == 1 {
			use.name = names[0]
		}
	case !isWord && json.Unmarshal(value, &named) == nil && named.Type == "function":
		use.forced, use.name, use.maxCalls = true, named.Function.Name, 1
		if !slices.Contains(names, use.name) {
			p.refuse(invalid("tool_choice", "names %.128q, which is not among the tools", use.name))
		}
	default:
		p.refuse(unsupported("tool_choice",
			`must be "auto", "none", "required" or {"type": "function", "function": {"name": ...}}`))
	}
}
