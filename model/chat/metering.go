package chat

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// The engine has no limits and no hooks, so the functions here put the meter's filter into a template's words:
// after the operands of operators, around filters and methods, and at the start of each block that repeats.
// A filter binds as tightly as an attribute, so it can follow any operand without changing the meaning.

func charged(words []string, c charge) []string {
	return append(words, "|", meterName, "(", strconv.Itoa(int(c)), ")")
}

func bracketed(words []string) []string { return slices.Concat([]string{"("}, words, []string{")"}) }

// meterPass returns the tag that charges for one run of the block that pieces[0] opens.
func meterPass(pieces []piece) string {
	opening := pieces[0].words[0]
	words, text, depth := 0, 0, 0
	for _, p := range pieces {
		words += 1 + len(p.words)
		text += len(p.text)
		for _, word := range p.words {
			if isStringLiteral(word) {
				text += len(word)
			}
		}
		if p.kind == statementPiece && p.words[0] == opening {
			depth++
		} else if p.kind == statementPiece && p.words[0] == "end"+opening {
			depth--
		}
		if depth == 0 {
			break
		}
	}
	return fmt.Sprintf("{{ %d | %s(%d, %d) }}", words, meterName, chargePass, text)
}

func meterStatement(words []string) []string {
	start := 0
	switch words[0] {
	case "if", "elif":
		start = 1
	case "set":
		start = slices.Index(words, "=") + 1
	case "for":
		start = slices.Index(words, "in") + 1
	}
	if start == 0 || start == len(words) {
		return words
	}
	if words[0] != "for" {
		return slices.Concat(words[:start], meterExpression(words[start:], false))
	}
	end := start + indexOutsideBrackets(words[start:], "if", "recursive")
	items := charged(bracketed(meterExpression(words[start:end], false)), chargeItems)
	return slices.Concat(words[:start], items, meterExpression(words[end:], false))
}

// meterExpression takes any words that may stand in brackets. With readAll, every operand is charged as read.
func meterExpression(words []string, readAll bool) []string {
	var out []string
	term, inProduct, afterOperand := 0, false, false // term is where the factors of a product start in out
	for i := 0; i < len(words); {
		word := words[i]
		binary := afterOperand
		if afterOperand = startsOperand(word) && !namesTest(words[:i]); afterOperand {
			end := operandEnd(words, i)
			out = append(out, meterOperand(words[:i], words[i:end], words[end:], readAll)...)
			i = end
			continue
		}
		if i++; word == "**" || (!binary && (word == "-" || word == "+")) {
			out = append(out, word)
			continue
		}
		if inProduct {
			out = charged(append(out, ")"), chargeMade)
		}
		if inProduct = binary && word == "*"; inProduct {
			// Only a function that sees both factors can refuse a repetition before it is made.
			out = slices.Concat(out[:term], bracketed(out[term:]), []string{"|", "times", "("})
			continue
		}
		out = append(out, word)
		if word != "/" && word != "//" && word != "%" {
			term = len(out)
		}
	}
	if inProduct {
		out = charged(append(out, ")"), chargeMade)
	}
	return out
}

// meterOperand charges for an operand by the operators beside it.
func meterOperand(before, operand, after []string, readAll bool) []string {
	out := meterChain(operand)
	beside := slices.Concat(before[max(0, len(before)-1):], after[:min(1, len(after))])
	isBeside := func(operators ...string) bool {
		return slices.ContainsFunc(beside, func(word string) bool { return slices.Contains(operators, word) })
	}
	isLiteral := len(operand) == 1 && !isName(operand[0])
	switch {
	case isLiteral, hasWords(after, "="):
		return out
	case isBeside("+", "~"):
		return charged(out, chargeCopy)
	case readAll, isBeside("==", "!=", "<", ">", "<=", ">=", "in"), hasWords(after, "not", "in"):
		return charged(out, chargeRead)
	}
	return out
}

// meterChain takes a name, literal or bracket with the attributes, indices, calls and filters that follow it.
func meterChain(words []string) []string {
	var out []string
	for i := 0; i < len(words); {
		end := linkEnd(words, i)
		link := words[i:end]
		switch {
		case i == 0 && hasWords(words, "dict", "(") && len(words) > 3 && words[3] == "=":
			end = linkEnd(words, 1)
			out = dictLiteral(meterBracket(words[1:end], false))
		case link[0] == "|" || (link[0] == "." && len(link) > 2):
			out = meterCall(out, link)
		case link[0] == "[" && i > 0:
			out = meterIndex(out, link)
		case nesting(link[0]) > 0 && i > 0 && words[0] == "range":
			out = charged(append(out, meterBracket(link, false)...), chargeMade)
		case nesting(link[0]) > 0:
			out = append(out, meterBracket(link, false)...)
		default:
			out = append(out, link...)
		}
		i = end
	}
	return out
}

// meterCall appends a filter or a call of a method to its receiver.
func meterCall(receiver, link []string) []string {
	name := link[min(1, len(link)-1)]
	call := link
	if len(link) > 2 {
		call = slices.Concat(link[:2], meterBracket(link[2:], true))
	}
	switch name {
	case "default", "d", "first", "last", "get", "append":
		return append(receiver, call...)
	case "length", "count":
		return append(charged(receiver, chargeIndex), call...)
	}
	return charged(append(charged(receiver, chargeRead), call...), chargeMade)
}

func meterIndex(receiver, link []string) []string {
	if len(link) < 3 || (len(link) == 3 && isStringLiteral(link[1])) {
		return append(receiver, link...)
	}
	parts := splitOutsideBrackets(link[1:len(link)-1], ":")
	out := append(charged(receiver, chargeIndex), "[")
	for i, part := range parts {
		part = meterExpression(part, false)
		if len(parts) == 3 && i < 2 && len(part) > 0 {
			part = charged(bracketed(part), chargeBound) // the engine counts up to it, whatever the length
		}
		out = append(append(out, part...), ":")
	}
	out[len(out)-1] = link[len(link)-1]
	if len(parts) > 1 {
		return charged(out, chargeSlice)
	}
	return out
}

func meterBracket(words []string, readAll bool) []string {
	if len(words) < 2 {
		return words
	}
	return slices.Concat(words[:1], meterExpression(words[1:len(words)-1], readAll), words[len(words)-1:])
}

// dictLiteral respells the arguments of dict(a=1), whose keys the engine would put in a random order.
func dictLiteral(arguments []string) []string {
	out := []string{"{"}
	for _, argument := range splitOutsideBrackets(arguments[1:len(arguments)-1], ",") {
		if len(argument) > 2 && argument[1] == "=" {
			argument = slices.Concat([]string{quote(argument[0]), ":"}, argument[2:], []string{","})
		}
		out = append(out, argument...)
	}
	return append(out, "}")
}

func isName(word string) bool {
	return word[0] == '_' || unicode.IsLetter(rune(word[0]))
}

func startsOperand(word string) bool {
	if slices.Contains(strings.Fields("if else and or not in is recursive"), word) {
		return false
	}
	return isName(word) || isStringLiteral(word) || unicode.IsDigit(rune(word[0])) || nesting(word) > 0
}

// namesTest reports whether the word after these is the name of a test.
func namesTest(before []string) bool {
	return hasWords(before[max(0, len(before)-1):], "is") || hasWords(before[max(0, len(before)-2):], "is", "not")
}

func operandEnd(words []string, start int) int {
	end := linkEnd(words, start)
	for end < len(words) && slices.Contains([]string{".", "|", "(", "["}, words[end]) {
		end = linkEnd(words, end)
	}
	return end
}

// linkEnd returns the end of the word, bracket, attribute, filter or run of string literals at start.
func linkEnd(words []string, start int) int {
	end := start + 1
	switch word := words[start]; {
	case word == "." || word == "|":
		if end = min(end+1, len(words)); hasWords(words[end:], "(") {
			return linkEnd(words, end)
		}
	case isStringLiteral(word):
		for end < len(words) && isStringLiteral(words[end]) {
			end++
		}
	default:
		for depth := nesting(word); depth > 0 && end < len(words); end++ {
			depth += nesting(words[end])
		}
	}
	return end
}

// indexOutsideBrackets returns the length of words if it finds none of those wanted.
func indexOutsideBrackets(words []string, wanted ...string) int {
	depth := 0
	for i, word := range words {
		if depth += nesting(word); depth == 0 && slices.Contains(wanted, word) {
			return i
		}
	}
	return len(words)
}

func splitOutsideBrackets(words []string, separator string) (parts [][]string) {
	for {
		end := indexOutsideBrackets(words, separator)
		if parts = append(parts, words[:end]); end == len(words) {
			return parts
		}
		words = words[end+1:]
	}
}
