package chat

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/ardanlabs/jinja"
)

// Harmony shows tools as TypeScript. The layout follows the openai-harmony package in every quirk.

const maxSchemaDepth = 100 // each level is indented further, so the text grows with the square of it

func harmonyTools(schemas []jinja.Value) (string, error) {
	if len(schemas) == 0 {
		return "", nil
	}
	var out strings.Builder
	out.WriteString("# Tools\n\n## functions\n\nnamespace functions {\n\n")
	for _, schema := range schemas {
		function := functionOf(schema)
		name := stringField(function, "name")
		if name == "" {
			return "", errors.New(`each tool needs a "name"`)
		}
		if deeperThan(function, maxSchemaDepth) {
			return "", fmt.Errorf("the schema of the tool %.80q is nested more than %d deep", name, maxSchemaDepth)
		}
		for line := range strings.Lines(stringField(function, "description")) {
			if whole, ok := strings.CutSuffix(line, "\n"); ok {
				line = strings.TrimSuffix(whole, "\r")
			}
			out.WriteString("// " + line + "\n")
		}
		parameters := ""
		if given := field(function, "parameters"); given.IsDict() {
			parameters = "_: " + typeScript(given, "")
		}
		out.WriteString("type " + name + " = (" + parameters + ") => any;\n\n")
	}
	return out.String() + "} // namespace functions", nil
}

func deeperThan(value jinja.Value, depth int) bool {
	switch {
	case depth < 0:
		return true
	case value.IsList():
		return slices.ContainsFunc(value.AsList().Items, func(item jinja.Value) bool { return deeperThan(item, depth-1) })
	case value.IsDict():
		return slices.ContainsFunc(value.AsDict().Keys, func(key string) bool { return deeperThan(field(value, key), depth-1) })
	}
	return false
}

func typeScript(schema jinja.Value, indent string) string {
	if field(schema, "oneOf").IsList() {
		var out strings.Builder
		for _, variant := range listField(schema, "oneOf") {
			remarks := slices.Concat(optionalString(variant, "description"), defaultRemark(variant, true))
			out.WriteString("\n" + variantLine(variant, indent, remarks))
		}
		return out.String()
	}
	if types := stringsIn(schema, "type"); len(types) > 0 {
		for i, name := range types {
			if name == "integer" {
				types[i] = "number"
			}
		}
		return strings.Join(types, " | ")
	}
	switch kind := stringField(schema, "type"); kind {
	case "object":
		return objectType(schema, indent)
	case "array":
		if items := field(schema, "items"); !items.IsUndefined() {
			return typeScript(items, indent) + "[]"
		}
		return "Array<any>"
	case "string":
		if choices := stringsIn(schema, "enum"); len(choices) > 0 {
			return `"` + strings.Join(choices, `" | "`) + `"`
		}
		return kind
	case "integer", "number":
		return "number"
	case "boolean":
		return kind
	}
	return "any"
}

func nullableType(schema jinja.Value, indent string) string {
	text, nullable := typeScript(schema, indent), field(schema, "nullable")
	if nullable.IsBool() && nullable.AsBool() && !strings.Contains(text, "null") {
		return text + " | null"
	}
	return text
}

func objectType(schema jinja.Value, indent string) string {
	var out strings.Builder
	out.WriteString(commentLines(indent, optionalString(schema, "description")) + "{\n")
	required := map[string]bool{}
	for _, name := range stringsIn(schema, "required") {
		required[name] = true
	}
	if properties := field(schema, "properties"); properties.IsDict() {
		for _, name := range properties.AsDict().Keys {
			label := name + "?:"
			if required[name] {
				label = name + ":"
			}
			out.WriteString(propertyLines(label, field(properties, name), indent))
		}
	}
	return out.String() + indent + "}"
}

func propertyLines(label string, schema jinja.Value, indent string) string {
	var above []string
	for _, title := range optionalString(schema, "title") {
		above = append(above, title+"\n"+indent+"//")
	}
	if field(schema, "oneOf").IsUndefined() {
		above = append(above, optionalString(schema, "description")...)
	}
	if len(listField(schema, "examples")) > 0 {
		above = append(above, "Examples:")
	}
	for _, example := range stringsIn(schema, "examples") {
		above = append(above, `- "`+example+`"`)
	}
	if field(schema, "oneOf").IsList() {
		return commentLines(indent, above) + unionLines(label, schema, indent)
	}
	return commentLines(indent, above) + indent + label + " " + nullableType(schema, indent+"    ") + "," +
		trailingComment(defaultRemark(schema, false)) + "\n"
}

// unionLines lays out a property that is one of several types, each on its own line.
func unionLines(label string, schema jinja.Value, indent string) string {
	variants, description := listField(schema, "oneOf"), optionalString(schema, "description")
	above := description
	if len(variants) > 0 && slices.Equal(optionalString(variants[0], "description"), description) {
		above = nil
	}
	var out strings.Builder
	out.WriteString(commentLines(indent, slices.Concat(above, defaultRemark(schema, false))) + indent + label + "\n")
	for i, variant := range variants {
		remarks := optionalString(variant, "description")
		if i == 0 && above != nil || slices.Equal(remarks, description) {
			remarks = nil
		}
		out.WriteString(variantLine(variant, indent, append(remarks, defaultRemark(variant, false)...)) + "\n")
	}
	return out.String() + indent + ",\n"
}

func variantLine(variant jinja.Value, indent string, remarks []string) string {
	return indent + " | " + nullableType(variant, indent+"   ") + trailingComment(remarks)
}

// defaultRemark returns one remark or none. An enum's default is bare, unless enumAsJSON is set.
func defaultRemark(schema jinja.Value, enumAsJSON bool) []string {
	value := field(schema, "default")
	switch {
	case value.IsUndefined():
		return nil
	case value.IsString() && len(listField(schema, "enum")) == 0:
		return []string{`default: "` + value.AsString() + `"`}
	case value.IsString() && !enumAsJSON:
		return []string{"default: " + value.AsString()}
	}
	return []string{"default: " + compactJSON(mapLeaves(value, asRustPrintsIt))}
}

// asRustPrintsIt spells a float's exponent as serde_json does, which is not as Python does.
func asRustPrintsIt(leaf jinja.Value) jinja.Value {
	if !leaf.IsFloat() {
		return leaf
	}
	switch size := math.Abs(leaf.AsFloat()); {
	case size == 0, size >= 1e-4 && size < 1e16:
		return leaf
	case size >= 1e-5 && size < 1e-4:
		return bigInteger(strconv.FormatFloat(leaf.AsFloat(), 'f', -1, 64))
	}
	return bigInteger(strings.NewReplacer("e-0", "e-", "e+", "e").Replace(strconv.FormatFloat(leaf.AsFloat(), 'e', -1, 64)))
}

func commentLines(indent string, comments []string) string {
	var out strings.Builder
	for _, comment := range comments {
		out.WriteString(indent + "// " + comment + "\n")
	}
	return out.String()
}

func trailingComment(remarks []string) string {
	if len(remarks) == 0 {
		return ""
	}
	return " // " + strings.Join(remarks, " ")
}

// optionalString tells an empty string from none.
func optionalString(object jinja.Value, key string) []string {
	if value := field(object, key); value.IsString() {
		return []string{value.AsString()}
	}
	return nil
}

func stringsIn(object jinja.Value, key string) (texts []string) {
	for _, item := range listField(object, key) {
		if item.IsString() {
			texts = append(texts, item.AsString())
		}
	}
	return texts
}
