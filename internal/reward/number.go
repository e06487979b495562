package reward

import (
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// maxDigits bounds a number's length and its exponent, so that comparing is exact and yet cheap.
const maxDigits = 1000

const (
	decimal = `(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?`
	// A mixed number like 2 1/2, a fraction, or a decimal.
	number = `[-+]?(?:\d+ \d+/\d+|` + decimal + `(?:/-?` + decimal + `)?)`
	// A number in braces, or one digit.
	latexArgument = `\s*(?:\{\s*(-?` + decimal + `)\s*\}|(\d))`
)

var (
	anyNumber = regexp.MustCompile(number)
	// A unit is set off by a space, so that 2x is not 2.
	wholeNumber = regexp.MustCompile(`^(` + number + `) ?[%°]?(?: +\pL[\pL /]*)?\.?$`)

	magnitude = regexp.MustCompile(`(?i)\b(?:hundred|thousand|million|billion|trillion|dozen)`)

	// The power of cm^2 belongs to the unit.
	unitPower     = regexp.MustCompile(`\b([ckm]?m|ft|in|yd|mi|units?) *\^\{?[23]\}?`)
	latexText     = regexp.MustCompile(`\\(?:text|textbf|mathrm|mathbf|mbox)\s*\{([^{}]*)\}`)
	latexFraction = regexp.MustCompile(` ?(-?)\\[dt]?frac` + latexArgument + latexArgument)
	commaDigits   = regexp.MustCompile(`\d+(?:,\d+)+`)
	thousands     = regexp.MustCompile(`^[1-9]\d{0,2}(?:,\d{3})+$`)

	decoration = strings.NewReplacer(
		"−", "-", "–", "-", "{,}", ",", `\!`, "", `\,`, " ", `\;`, " ", `\ `, " ", "\u00a0", " ",
		`\$`, "", "$", "", "€", "", "£", "", `\%`, "%", `^\circ`, "°", `^{\circ}`, "°",
		`\(`, " ", `\)`, " ", `\[`, " ", `\]`, " ",
	)
)

// plain rewrites the ways in which people and LaTeX dress up a number.
func plain(text string) string {
	text = latexText.ReplaceAllString(decoration.Replace(text), " $1 ")
	text = unitPower.ReplaceAllString(text, "$1")
	text = commaDigits.ReplaceAllStringFunc(text, func(digits string) string {
		if thousands.MatchString(digits) {
			return strings.ReplaceAll(digits, ",", "")
		}
		return digits
	})
	return latexFraction.ReplaceAllStringFunc(text, func(fraction string) string {
		m := latexFraction.FindStringSubmatch(fraction)
		return " " + strings.TrimPrefix(m[1]+m[2]+m[3], "--") + "/" + m[4] + m[5]
	})
}

// soleNumber returns the value of text that is one number and at most its unit, or nil.
func soleNumber(text string) *big.Rat {
	match := wholeNumber.FindStringSubmatch(strings.Trim(plain(text), " \t\r\n*{}"))
	if match == nil || magnitude.MatchString(text) {
		return nil
	}
	return parseFraction(match[1])
}

// finalNumber returns the number of the last line like "#### 72", or else the last number, or nil.
func finalNumber(reply string) *big.Rat {
	for _, line := range slices.Backward(strings.Split(reply, "\n")) {
		// soleNumber refuses a Markdown heading like "#### 1. Add".
		if marked, found := markedAnswer(line); found && soleNumber(marked) != nil {
			return soleNumber(marked)
		}
	}
	text := plain(reply)
	found := anyNumber.FindAllStringIndex(text, -1)
	if found == nil {
		return nil
	}
	last := found[len(found)-1]
	before, literal := text[:last[0]], text[last[0]:last[1]]
	if isOperand(before) {
		return nil
	}
	// The dash of 3-5 is no sign, and the dot of "so...5" no decimal point.
	if joinsWord(before) {
		literal = strings.TrimLeft(literal, "-+.")
	}
	return parseFraction(literal)
}

// isOperand reports whether the number after this text is an exponent or under a root, and so says
// nothing about the value of the whole.
func isOperand(before string) bool {
	before = strings.TrimRight(before, " {(")
	if power, found := strings.CutSuffix(before, "**"); found { // or the start of bold text
		return power != "" && isDigit(power[len(power)-1])
	}
	return strings.HasSuffix(before, "^") || strings.HasSuffix(before, "sqrt") || strings.HasSuffix(before, "√")
}

func joinsWord(before string) bool {
	if before == "" {
		return false
	}
	c := before[len(before)-1]
	return isDigit(c) || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || c == ')' || c == '.' || c == '-'
}

func isDigit(c byte) bool {
	return '0' <= c && c <= '9'
}

// boxedNumber returns the number in the last \boxed{...}, or nil. Of an equation it takes the right side.
func boxedNumber(reply string) *big.Rat {
	content, found := lastBox(reply)
	if !found {
		return nil
	}
	if left, right, isEquation := strings.Cut(content, "="); isEquation && !strings.ContainsAny(left, "<>!") {
		content = right
	}
	return soleNumber(content)
}

// lastBox returns what the last \boxed{...} holds. One that is never closed holds nothing.
func lastBox(text string) (string, bool) {
	start := strings.LastIndex(text, `\boxed`)
	if start < 0 {
		return "", false
	}
	rest, opened := strings.CutPrefix(strings.TrimLeft(text[start+len(`\boxed`):], " "), "{")
	if !opened {
		return "", false
	}
	depth := 1
	for i := 0; i < len(rest); i++ {
		switch rest[i] {
		case '\\':
			i++ // \{ and \} do not nest
		case '{':
			depth++
		case '}':
			depth--
			if depth == 0 {
				return rest[:i], true
			}
		}
	}
	return "", false
}

func parseFraction(literal string) *big.Rat {
	if whole, part, isMixed := strings.Cut(literal, " "); isMixed {
		if whole[0] == '-' {
			part = "-" + part
		}
		x, y := parseDecimal(whole), parseFraction(part)
		if x == nil || y == nil {
			return nil
		}
		return x.Add(x, y)
	}
	top, bottom, isFraction := strings.Cut(literal, "/")
	numerator := parseDecimal(top)
	if !isFraction || numerator == nil {
		return numerator
	}
	denominator := parseDecimal(bottom)
	if denominator == nil || denominator.Sign() == 0 {
		return nil
	}
	return numerator.Quo(numerator, denominator)
}

// parseDecimal returns nil beyond maxDigits.
func parseDecimal(literal string) *big.Rat {
	if len(literal) > maxDigits {
		return nil
	}
	if _, exponent, found := strings.Cut(strings.ToLower(literal), "e"); found {
		if n, err := strconv.Atoi(exponent); err != nil || n < -maxDigits || n > maxDigits {
			return nil
		}
	}
	x, _ := new(big.Rat).SetString(literal)
	return x
}
