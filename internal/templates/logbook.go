package templates

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

const logbookRows = 80

// logbookData generates the text of midtrain: the log of an invented lighthouse, which has a style and
// a few standing facts to learn.
func logbookData() files {
	random := rand.New(rand.NewPCG(5, 6))
	winds := strings.Fields("north south east west")
	seas := strings.Fields("calm choppy rough heavy")
	sightings := []string{
		"The ferry Marigold passed on her way to Orrin Quay.",
		"The trawler Patience anchored behind Gannet Rock.",
		"The mail boat Teal brought oil and flour from Orrin Quay.",
		"Grey seals lay on Gannet Rock until the tide turned.",
		"Fog came in, and the horn sounded twice a minute.",
	}
	var rows []byte
	for day := 1; day <= logbookRows; day++ {
		entry := fmt.Sprintf("Skerrow Light, day %d. Wind %s, force %d; sea %s. %s The green lamp was lit at %d:%02d.",
			day, pick(random, winds), 1+random.IntN(8), pick(random, seas), pick(random, sightings),
			17+random.IntN(3), 5*random.IntN(12))
		rows = fmt.Appendf(rows, `{"text": %q}`+"\n", entry)
	}
	return files{"train.jsonl": rows}
}
