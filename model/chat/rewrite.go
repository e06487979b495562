package chat

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Prefixes of the names under which the engine finds our functions; its built-in ones cannot be replaced.
const (
	filterPrefix = "hf_filter_"
	methodPrefix = "hf_method_"
	testPrefix   = "hf_test_"

	enterMacro = "hf_enter_macro"
	leaveMacro = "hf_leave_macro"
)

// rewrite returns a template that means to the engine what pieces mean to Transformers. Lines keep their
// numbers. The result has no literal text, so the engine's own white space rules have nothing to act on.
func rewrite(pieces []piece) (string, error) {
	var out strings.Builder
	line := 1
	for i, p := range pieces {
		out.WriteString("{#" + strings.Repeat("\n", p.line-line) + "#}")
		line = p.line
		if err := checkSupported(p); err != nil {
			return "", fmt.Errorf("line %d: %w", line, err)
		}
		switch p.kind {
		case textPiece:
			out.WriteString("{{ " + quote(p.text) + " }}")
		case expressionPiece:
			out.WriteString(rewriteOutput(p.words))
		case statementPiece:
			out.WriteString(rewriteStatement(pieces, i))
		}
	}
	return out.String(), nil
}

// checkSupported refuses what the engine accepts but gets wrong.
func checkSupported(p piece) error {
	for i := range p.words {
		if hasWords(p.words[i:], "|", "map", "(") && i+3 < len(p.words) && isStringLiteral(p.words[i+3]) {
			return errors.New("map with a filter's name is not supported")
		}
	}
	switch {
	case p.kind != statementPiece:
	case p.words[0] == "set" && len(p.words) > 2 && (p.words[2] == "," || p.words[2] == "|"):
		return errors.New("set with several names, or with a filter on its block, is not supported")
	case p.words[0] == "macro" && callsInDefaults(p.words):
		return errors.New("a call in the default of a macro's parameter is not supported")
	case p.words[0] == "filter" && len(p.words) > 2:
		return errors.New("a filter block with arguments or several filters is not supported")
	case p.words[0] == "for" && len(loopNames(p)) > 1 && slices.Contains(p.words, "if"):
		return errors.New("a loop with several names and a condition is not supported")
	}
	return nil
}

// rewriteOutput has a value printed as Python prints it, which for a string literal needs no call.
func rewriteOutput(words []string) string {
	if len(words) == 1 && isStringLiteral(words[0]) {
		return "{{ " + rewriteWords(words) + " }}"
	}
	return "{{ " + rewriteWords(charged(bracketed(meterExpression(words, false)), chargePrint)) + " }}"
}

func rewriteStatement(pieces []piece, i int) string {
	words := pieces[i].words
	statement := "{% " + rewriteWords(meterStatement(words)) + " %}"
	switch words[0] {
	case "macro", "call":
		return statement + "{{ " + enterMacro + "() }}" + meterPass(pieces[i:])
	case "endmacro", "endcall":
		return "{{ " + leaveMacro + "() }}" + statement
	case "for":
		statement += meterPass(pieces[i:])
		// In Jinja each pass of a loop starts from the variables outside it; the engine keeps the last pass's.
		for _, name := range namesSetInLoop(pieces[i:]) {
			outer := fmt.Sprintf("hf_outer_%d_%s", i, name)
			statement = "{% set " + outer + " = " + name + " %}" + statement + "{% set " + name + " = " + outer + " %}"
		}
	}
	return statement
}

// namesSetInLoop lists the variables that the body of the loop at pieces[0] assigns, besides the loop's own.
func namesSetInLoop(pieces []piece) []string {
	var names []string
	depth := 0
	for _, p := range pieces {
		switch {
		case p.kind != statementPiece:
		case p.words[0] == "for":
			depth++
		case p.words[0] == "endfor":
			depth--
		case p.words[0] == "set" && len(p.words) > 1 && !slices.Contains(loopNames(pieces[0]), p.words[1]):
			names = append(names, p.words[1])
		}
		if depth == 0 {
			break
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func loopNames(loop piece) []string {
	names := slices.Clone(loop.words[1:max(1, slices.Index(loop.words, "in"))])
	return slices.DeleteFunc(names, func(word string) bool { return word == "," || nesting(word) != 0 })
}

// rewriteWords respells string literals, and sends filters, methods and tests to our functions. The engine
// gives filters the precedence of attribute access, so a filter can stand in for any of the three.
func rewriteWords(words []string) string {
	var out strings.Builder
	previous := ""
	for len(words) > 0 {
		replacement, used := rewriteFirst(words)
		if previous != "." && replacement != "." { // the engine would keep the spaces in "set a . b"
			out.WriteByte(' ')
		}
		out.WriteString(replacement)
		previous = replacement
		words = words[used:]
	}
	return out.String()
}

func rewriteFirst(words []string) (replacement string, used int) {
	var text string
	for used < len(words) && isStringLiteral(words[used]) {
		text += unquote(words[used])
		used++
	}
	if used > 0 {
		return quote(text), used
	}
	var name string
	switch {
	case len(words) < 2:
	case words[0] == "|":
		name, used = filterPrefix+words[1], 2
	case words[0] == "." && hasWords(words[2:], "("):
		name, used = methodPrefix+words[1], 2
	case hasWords(words, "is", "not") && len(words) > 2:
		name, used = testPrefix+"not_"+words[2], 3
	case words[0] == "is":
		name, used = testPrefix+words[1], 2
	}
	if replacementFor(name) == nil {
		return words[0], 1
	}
	return "| " + name, used
}

func hasWords(words []string, prefix ...string) bool {
	return len(words) >= len(prefix) && slices.Equal(words[:len(prefix)], prefix)
}

// quote writes a string literal with the few escapes that the engine knows.
func quote(text string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(text) + `"`
}
