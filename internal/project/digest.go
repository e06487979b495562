package project

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"lockstep/model/chat"
)

// Digest is a SHA-256 of what the row means, so it is the same however the row was saved: its place, its
// shape, spacing, escapes, null members and the order of keys do not count. Runs store a hash of these, so
// the encoding must not change: a field that is added later writes nothing while it is empty.
func (r *Row) Digest() [sha256.Size]byte {
	d := digester{bytes: make([]byte, 0, 512)}
	d.add('x', r.Text)
	for _, m := range r.Messages {
		d.message(m)
	}
	for _, name := range r.Rewards {
		d.add('r', name)
	}
	if r.Tools != nil {
		d.add('T', "")
	}
	for _, name := range r.Tools {
		d.add('t', name)
	}
	d.add('d', r.Docker)
	for _, name := range slices.Sorted(maps.Keys(r.DockerEnv)) {
		d.add('e', name)
		d.add('=', r.DockerEnv[name])
	}
	d.members(r.Metadata)
	d.members(r.Variables)
	if r.Task != nil {
		d.value(r.Task)
	}
	return sha256.Sum256(d.bytes)
}

// A digester writes marked texts with their lengths, so different rows never give the same bytes.
type digester struct {
	bytes []byte
}

func (d *digester) add(mark byte, text string) {
	d.bytes = append(binary.AppendUvarint(append(d.bytes, mark), uint64(len(text))), text...)
}

// message keeps the order of keys inside a tool call or a result, which a template shows to the model.
func (d *digester) message(m chat.Message) {
	d.add('m', m.Role)
	d.add('c', m.Content)
	if m == (chat.Message{Role: m.Role, Content: m.Content}) {
		return
	}
	text, _ := m.MarshalJSON() // it cannot fail
	for _, field := range sortedMembers(text) {
		if field.name != "role" && (field.name != "content" || !opensWith(field.value, '"')) {
			d.add('k', field.name)
			d.add('j', string(field.value))
		}
	}
}

func sortedMembers(value json.RawMessage) object {
	members, _ := splitObject(value)
	slices.SortFunc(members, func(a, b member) int { return strings.Compare(a.name, b.name) })
	return slices.DeleteFunc(members, member.isNull)
}

func (d *digester) members(value json.RawMessage) {
	for _, m := range sortedMembers(value) {
		d.add('k', m.name)
		d.value(m.value)
	}
	d.add('}', "")
}

func (d *digester) value(value json.RawMessage) {
	switch value[0] {
	case '{':
		d.add('{', "")
		d.members(value)
	case '[':
		d.add('[', "")
		items, _ := splitList(value)
		for _, item := range items {
			d.value(item)
		}
		d.add(']', "")
	case '"':
		d.add('"', unquote(value))
	case 't', 'f', 'n':
		d.add('w', string(value))
	default:
		d.add('0', numberRepr(string(value)))
	}
}
