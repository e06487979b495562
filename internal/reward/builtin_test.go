package reward

import (
	"fmt"
	"math/big"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one containing %q", err, want)
	}
}

func TestBuiltIn(t *testing.T) {
	for _, c := range []struct {
		reward, metadata string
		scores           map[string]float64
	}{
		{"exact_match", `{"answer": "Paris"}`, map[string]float64{" Paris\n": 1, "paris": 0, "Paris.": 0, "": 0}},
		{"exact_match", `{"expected_answer": 72.0}`, map[string]float64{"72": 1, "72.0": 1, "72.": 0, "172": 0}},
		{"exact_match", `{"answer": 12345678901234567891}`, map[string]float64{"12345678901234567891": 1, "12345678901234567890": 0}},
		{"exact_match", `{"answer": "8 * 9\n#### 72"}`, map[string]float64{"72": 1, "8": 0}},
		{"exact_match", `{"answer": ["yes", 0]}`, map[string]float64{"yes": 1, "0": 1, "no": 0}},
		{"contains", `{"answer": "Oslo", "expected_answer": "Rome"}`, map[string]float64{"In Oslo.": 1, "Rome": 0}},
		{"regex", `{"pattern": "^(a|b)+$", "answer": "c"}`, map[string]float64{"abba\n": 1, "abc": 0}},
		{"regex", `{"pattern": "<a>(?P<answer>.*?)</a>", "answer": 5}`, map[string]float64{"<a>4</a><a> 5</a>": 1, "<a>5</a><a>4</a>": 0, "5": 0}},
		{"final_number", `{"answer": "2 * 500 = 1000\n#### 1,000"}`, map[string]float64{"So $1000.00.": 1, "1000 or 2": 0, "none": 0}},
		{"final_number", `{"answer": "1/3", "tolerance": 0.001}`, map[string]float64{"0.333": 1, "0.33": 0, "0.335": 0}},
		{"final_number", `{"answer": 0.1}`, map[string]float64{"1/10": 1, "0.10000000000000001": 0}},
		{"boxed_number", `{"expected_answer": "\\(\\frac{4}{5}\\)"}`, map[string]float64{`\boxed{0.8}`: 1, "0.8": 0}},
		{"boxed_number", `{"answer": "so \\boxed{3}."}`, map[string]float64{`\boxed{3}`: 1, `\boxed{4}`: 0}},
		{"length", `{"min_length": 2, "max_length": "4"}`, map[string]float64{"": 0, "é": 0.5, "éééé ": 1, "12345678": 0.5}},
		{"length", `{"min_length": 2}`, map[string]float64{"a long reply": 1}},
	} {
		grade, err := NewGrader(c.reward, []byte(c.metadata))
		must(t, err)
		for reply, want := range c.scores {
			if got := grade(reply); got != want {
				t.Errorf("%s with %s gives %q %v, want %v", c.reward, c.metadata, reply, got, want)
			}
		}
	}
}

func TestMissingArguments(t *testing.T) {
	for _, c := range [][3]string{
		{"exact_match", `null`, "needs an answer"},
		{"exact_match", `{"answer": []}`, "needs an answer"},
		{"exact_match", `{"answer": true}`, "must be a string"},
		{"contains", `{"answer": " "}`, "not blank"},
		{"regex", `{}`, "needs a pattern"},
		{"regex", `{"pattern": "(?=a)"}`, "RE2"},
		{"regex", `{"pattern": "(?P<answer>a)"}`, "needs an answer"},
		{"final_number", `{"answer": "Paris"}`, `"Paris" is not a number`},
		{"final_number", `{"answer": "1,5"}`, "not a number"},
		{"final_number", `{"answer": 1e999999999}`, "not a number"},
		{"boxed_number", `{"answer": "9^9^9^9"}`, "not a number"},
		{"boxed_number", `{"answer": 1, "tolerance": -1}`, "metadata.tolerance"},
		{"length", `{}`, "min_length or max_length"},
		{"length", `{"min_length": 3, "max_length": 2}`, "at least min_length"},
	} {
		_, err := NewGrader(c[0], []byte(c[1]))
		wantError(t, err, c[2])
	}
}

// wantNumbers takes "" to mean that the text has no number.
func wantNumbers(t *testing.T, extract func(string) *big.Rat, cases map[string]string) {
	t.Helper()
	for text, want := range cases {
		got := ""
		if x := extract(text); x != nil {
			got = x.RatString()
		}
		if got != want {
			t.Errorf("%.60q gives %.60q, want %q", text, got, want)
		}
	}
}

func TestFinalNumber(t *testing.T) {
	wantNumbers(t, finalNumber, map[string]string{
		"First 3, then 72.":       "72",
		"**72**":                  "72",
		"1,234,567.50 dollars":    "2469135/2",
		"1,000km":                 "1000",
		`1{,}000`:                 "1000",
		"1,2,3":                   "3",
		"1,2345":                  "2345",
		"a loss of -$5":           "-5",
		"x=−5":                    "-5",
		"+5":                      "5",
		"3-5":                     "5",
		"10 - 5":                  "5",
		"about .5":                "1/2",
		"so...5":                  "5",
		"010/08":                  "5/4",
		"-3/4.":                   "-3/4",
		`-\dfrac{3}{4}`:           "-3/4",
		`2\frac{1}{2}`:            "5/2",
		"It is -2 1/2 cups":       "-5/2",
		"25%":                     "25",
		"1.5e3":                   "1500",
		"72 cm^2":                 "72",
		"#### 72\nChecked 2 ways": "72",
		"#### 1. Add\nWe get 9":   "9",
		"1/0":                     "",
		"no digits":               "",
		"9^9^9^9":                 "",
		"9**9**9":                 "",
		"2^{-3}":                  "",
		`\sqrt{2}`:                "",
		"1e999999999":             "",
		"1e-99999999999999999999": "",
		strings.Repeat("9", 1e5):  "",
	})
}

func TestBoxedNumber(t *testing.T) {
	wantNumbers(t, boxedNumber, map[string]string{
		`\boxed{1} no, \boxed{ 2 } in 3 steps`: "2",
		`$\boxed{\frac{-1}{2}}$`:               "-1/2",
		`\boxed{\frac12}`:                      "1/2",
		`\boxed{1\frac{1}{2}}`:                 "3/2",
		`\boxed{{7}}`:                          "7",
		`\boxed{\$1,\!000.}`:                   "1000",
		`\boxed{\textbf{72}\text{ apples}}`:    "72",
		`\boxed{x = -3}`:                       "-3",
		`\boxed{90^\circ}`:                     "90",
		`\boxed{50\%}`:                         "50",
		`\boxed{2x}`:                           "",
		`\boxed{2\pi}`:                         "",
		`\boxed{2 million}`:                    "",
		`\boxed{1 or 2}`:                       "",
		`\boxed{x <= 3}`:                       "",
		`\boxed{9^9^9^9}`:                      "",
		`\boxed{1e999999999}`:                  "",
		`\boxed{1} \boxed{2`:                   "",
		`\boxed{}`:                             "",
		strings.Repeat(`\boxed{`, 1e5):         "",
	})
}

func TestAnyTextIsSafeAndAFinalIntegerIsFound(t *testing.T) {
	pieces := rapid.SampledFrom(strings.Split(`0|1|999|,|.|-|+|/|e|^|*| |{|}|\|\frac|\boxed{|\text{|$|=|é|x`, "|"))
	generator := rapid.Custom(func(t *rapid.T) string { return strings.Join(rapid.SliceOf(pieces).Draw(t, "pieces"), "") })
	for seed := range 2000 {
		noise, n := generator.Example(seed), rapid.Int64().Example(seed)
		boxedNumber(noise)
		finalNumber(noise)
		reply := fmt.Sprintf(`%s so it is \boxed{%d}.`, noise, n)
		wantNumbers(t, finalNumber, map[string]string{reply: fmt.Sprint(n)})
		wantNumbers(t, boxedNumber, map[string]string{reply: fmt.Sprint(n)})
	}
}
