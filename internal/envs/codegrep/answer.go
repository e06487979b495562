package codegrep

import (
	"slices"
	"strings"

	"lockstep/agent"
)

// answerIn returns the files that an action names, and whether it is an answer at all.
func answerIn(a agent.Action) (files []string, answered bool) {
	inText, textHasTags := tagged(a.Text)
	if !a.Finished {
		// Tags beside code or calls are part of the model's thinking.
		return listIn(inText), textHasTags && a.Code == ""
	}
	if list, hasTags := tagged(a.Message); hasTags {
		return listIn(list), true
	}
	if textHasTags && !isLiteral(a.Message) {
		return listIn(inText), true
	}
	return listIn(a.Message), true
}

// tagged returns what stands between the last pair of file-list tags.
func tagged(text string) (string, bool) {
	const opening, closing = "<file-list>", "</file-list>"
	text = text[:max(strings.LastIndex(text, closing), 0)]
	start := strings.LastIndex(text, opening)
	if start < 0 {
		return "", false
	}
	return text[start+len(opening):], true
}

func isLiteral(text string) bool { return strings.IndexAny(strings.TrimSpace(text), "[({") == 0 }

// listIn reads a list's literal, or else a path on each line.
func listIn(text string) []string {
	if value, err := parseLiteral(text); err == nil && isLiteral(text) {
		files, _ := pathsIn(value)
		return files
	}
	var files []string
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" {
			files = append(files, line)
		}
	}
	return distinct(files)
}

// pathsIn reads a list whose entries are paths, or lists that start with one.
func pathsIn(value any) (files []string, ok bool) {
	entries, ok := value.([]any)
	for _, entry := range entries {
		if list, isList := entry.([]any); isList && len(list) > 0 {
			entry = list[0]
		}
		path, isText := entry.(string)
		if !isText {
			return nil, false
		}
		files = append(files, path)
	}
	return distinct(files), ok
}

// distinct sorts paths, and drops repeats and a leading "./".
func distinct(files []string) []string {
	for i := range files {
		files[i] = strings.TrimPrefix(files[i], "./")
	}
	slices.Sort(files)
	return slices.Compact(files)
}

// f1 scores distinct paths against the answer, which is sorted and not empty.
func f1(named, answer []string) float64 {
	right := 0
	for _, path := range named {
		if _, found := slices.BinarySearch(answer, path); found {
			right++
		}
	}
	return float64(2*right) / float64(len(named)+len(answer))
}
