package datafile

import "testing"

func TestTables(t *testing.T) {
	for _, content := range []string{
		"a,b\n1,5\" disk\n",
		" a ;b \n1;5\" disk\n",
		"a, b\n1, \"5\"\" disk\"\n",
		"a|b\n1|5\" disk\n",
		"a,b,,\n1,5\" disk,,\n,,,\n",
		"a,b\n1,5\" disk,\n",
		"Unnamed: 0,a,b\n7,1,5\" disk\n",
		`"","a","b"` + "\n" + `"7","1","5"" disk"`,
	} {
		wantTranscript(t, "F.CSV", content, `2 {"a":"1","b":"5\" disk"}`)
	}
	wantTranscript(t, "f.csv", "sep=;\na,b;c\n1,5;\n", `3 {"a,b":"1,5","c":null}`)
	wantTranscript(t, "f.csv", "\"a,b,c\";d\n1;2\n", `2 {"a,b,c":"1","d":"2"}`)
	wantTranscript(t, "f.jsonl", "a,b\n{}", "1 a,b", "2 {}")
	wantTranscript(t, "f.tsv", "text\none, two\n", `2 {"text":"one, two"}`)
	wantTranscript(t, "f.csv", "a\n\"1\r\n2\r3\"\n4", `2 {"a":"1\r\n2\r3"}`, `5 {"a":"4"}`)
}

func TestOnlyTablesHaveCells(t *testing.T) {
	wantEqual(t, allRecords(t, openSaved(t, "f.csv", "a\n1").Records())[0].Cells, true)
	wantEqual(t, allRecords(t, openSaved(t, "f.csv", "{}").Records())[0].Cells, false)
}

func TestTablesGoOnAfterABadRow(t *testing.T) {
	for row, want := range map[string]string{
		"1,2,3,4":   "the header names 3 columns and this row has 4",
		"1":         "the header names 3 columns and this row has 1",
		"1,2,3":     "column 3 has a value but no name",
		"a,b,":      "this row repeats the header",
		"caf\xe9,2": "the text is not UTF-8",
	} {
		wantTranscript(t, "f.csv", "a,b,\n"+row+"\n5,6,\n", "f.csv:2: "+want, `3 {"a":"5","b":"6"}`)
	}
}

func TestTablesThatCannotBeRead(t *testing.T) {
	wantTranscript(t, "f.csv", "a,b,a\n1,2,3\n", `f.csv:1: two columns are named "a"`)
	wantTranscript(t, "f.csv", "a,b\n1,\"2\n3,4\n", "f.csv:2: a quote in this row is never closed")
	wantTranscript(t, "f.csv", "a,b\n1,\"2\n3,\"4\"\n", "f.csv:2: text follows a cell's closing quote on line 3")
}

func TestAUTF16TableThatIsCutIsRefused(t *testing.T) {
	wantTranscript(t, "f.csv", "\xff\xfea\x00\n\x00b\x00\n\x00c\x00d", `2 {"a":"b"}`, "f.csv:3: the text ends in the middle of a character")
}
