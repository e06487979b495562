package project

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The limits of a configuration. Those on values and text count an alias as a copy of what it names.
const (
	maxConfigBytes  = 256 << 10
	maxConfigDepth  = 32
	maxConfigValues = 10_000
	maxEvals        = 100
)

var errTooDeep = fmt.Errorf("lists, sections and aliases are nested deeper than the limit of %d: "+
	"check the brackets, and that no alias is inside its own anchor", maxConfigDepth)

// An expansion walks a document as if its aliases were written out, and stops at the first limit. What
// passes can be read without regard to cycles or size.
type expansion struct {
	values, bytes int
	line          int // the last that was reached other than through an alias
}

func (e *expansion) walk(node *yaml.Node, depth int, copied bool) error {
	if !copied {
		e.line = node.Line
	}
	copied, node = copied || node.Kind == yaml.AliasNode, resolve(node)
	e.values++
	e.bytes += len(node.Value)
	switch {
	case depth > maxConfigDepth:
		return errTooDeep
	case e.values > maxConfigValues || e.bytes > maxConfigBytes:
		return fmt.Errorf("with its aliases written out, the file passes the limit of %d keys and values, or of %d KiB: "+
			"use fewer", maxConfigValues, maxConfigBytes>>10)
	case !hasPlainTag(node):
		return fmt.Errorf("the tag %.40q has no meaning here: write the value itself, or put it in quotes", node.Tag)
	}
	for _, child := range node.Content {
		if err := e.walk(child, depth+1, copied); err != nil {
			return err
		}
	}
	return nil
}

// hasPlainTag is false for the likes of !include and !ENV, whose text is not the value that was meant.
func hasPlainTag(node *yaml.Node) bool {
	switch strings.TrimPrefix(node.Tag, "!!") {
	case "", "str", "int", "float", "bool", "null", "timestamp", "map", "seq", "merge", "python/tuple":
		return true
	}
	return false
}
