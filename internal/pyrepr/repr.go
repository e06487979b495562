package pyrepr

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode"
)

// String quotes and escapes text.
func String(text string) string {
	delimiter := '\''
	if strings.Contains(text, "'") && !strings.Contains(text, `"`) {
		delimiter = '"'
	}
	var out strings.Builder
	for _, r := range text {
		switch i := strings.IndexRune("\n\r\t", r); {
		case i >= 0:
			out.WriteString(`\` + "nrt"[i:i+1])
		case r == delimiter, r == '\\':
			out.WriteString(`\` + string(r))
		case unicode.IsPrint(r):
			out.WriteRune(r)
		case r <= 0xff:
			fmt.Fprintf(&out, `\x%02x`, r)
		case r <= 0xffff:
			fmt.Fprintf(&out, `\u%04x`, r)
		default:
			fmt.Fprintf(&out, `\U%08x`, r)
		}
	}
	return string(delimiter) + out.String() + string(delimiter)
}

// Float spells a finite number with the fewest digits that read back as it.
func Float(x float64) string {
	if size := math.Abs(x); size != 0 && (size < 1e-4 || size >= 1e16) {
		return strconv.FormatFloat(x, 'e', -1, 64)
	}
	text := strconv.FormatFloat(x, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return text
}
