package mcp

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// textOf puts each part of a result on a line. Structured content stands in where there is no text,
// which it otherwise repeats.
func textOf(result *sdk.CallToolResult) string {
	var lines []string
	hasText := false
	for _, part := range result.Content {
		_, isText := part.(*sdk.TextContent)
		hasText = hasText || isText
		lines = append(lines, describe(part))
	}
	if !hasText && result.StructuredContent != nil {
		lines = append(lines, string(encode(result.StructuredContent)))
	}
	if result.IsError && len(lines) == 0 {
		return "the tool failed and gave no reason"
	}
	return strings.Join(lines, "\n")
}

func describe(part sdk.Content) string {
	switch part := part.(type) {
	case *sdk.TextContent:
		return part.Text
	case *sdk.ImageContent:
		return notShown("image", part.MIMEType, part.Data)
	case *sdk.AudioContent:
		return notShown("audio", part.MIMEType, part.Data)
	case *sdk.ResourceLink:
		return fmt.Sprintf("[link %s: %s]", part.Name, part.URI)
	case *sdk.EmbeddedResource:
		if r := part.Resource; r != nil && len(r.Blob) > 0 {
			return notShown("file "+r.URI, r.MIMEType, r.Blob)
		} else if r != nil {
			return r.Text
		}
	}
	return "[content that is not text: not shown]"
}

func notShown(kind, mimeType string, data []byte) string {
	return fmt.Sprintf("[%s, %s, %d bytes: not shown]", kind, mimeType, len(data))
}

func parameters(schema any) json.RawMessage {
	if schema == nil {
		return json.RawMessage(`{"type":"object","properties":{}}`)
	}
	return encode(schema)
}

// encode leaves <, > and & as they are, since a model reads the text.
func encode(decoded any) json.RawMessage {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(decoded) // it came from JSON
	return bytes.TrimSpace(text.Bytes())
}
