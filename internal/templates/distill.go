package templates

import (
	"fmt"
	"strings"
)

const distillTopics = "bridge canal castle cloud comet compass desert dictionary forest fossil glacier guitar harbour " +
	"hammer kettle ladder lake lantern library magnet market meadow microscope mirror museum needle piano planet " +
	"pyramid rainbow river saddle satellite shadow telescope thermometer tunnel valley volcano windmill"

// distillData generates prompts without answers: the student writes those, and the teacher scores each token.
func distillData() files {
	var rows []byte
	for topic := range strings.FieldsSeq(distillTopics) {
		rows = fmt.Appendf(rows, `{"messages": [{"role": "user", "content": "In one sentence, what is a %s?"}]}`+"\n", topic)
	}
	return files{"train.jsonl": rows}
}
