package chat

import (
	"errors"
	"fmt"
	"math"

	"github.com/ardanlabs/jinja"
)

// What one rendering may use. Work is counted and never timed, so a conversation passes or fails alike on
// every machine. Both allowances grow with the conversation.
const (
	baseSteps    = 10_000_000 // and one for each byte of the input
	baseBytes    = 16 << 20
	bytesPerByte = 64 // of the input

	passSteps     = 50      // what the engine spends on starting a loop's pass or a macro
	valueBytes    = 32      // what a value counts for besides its text, and how much is read in one step
	maxValueDepth = 20_000  // beyond any JSON that is read, so only a value that contains itself gets there
	unlimited     = 1 << 40 // far from overflowing
)

var errOverLimit = errors.New("over the limit")

// meterName is the filter through which a template reports its work (metering.go).
const meterName = "hf_meter"

// A charge says what is about to be done with a value, or has been.
type charge int

const (
	chargeRead  charge = iota // it is compared or searched, to any depth
	chargeMade                // it is new, though what it holds may not be
	chargeCopy                // both
	chargeIndex               // if it is a string, its characters are counted
	chargeItems               // its items or characters are listed
	chargeSlice               // it was cut from a string or list
	chargeBound               // it is where a slice with a step starts or stops
	chargePrint               // it is printed, and the filter gives the text
	chargePass                // a block runs once more: the value counts its words, and an argument its text
)

// meter counts the work of one rendering. Once over a limit it stays so, since the engine drops some errors.
type meter struct {
	steps, bytes       int
	maxSteps, maxBytes int
	inputs             []member // not yet added to the limits, since few renderings come near them
	err                error
}

func newMeter(inputs []member) *meter {
	return &meter{maxSteps: baseSteps, maxBytes: baseBytes, inputs: inputs}
}

// filter takes a value and a charge, and passes the value on.
func (m *meter) filter(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	value := args[0]
	switch charge(args[1].AsInt()) {
	case chargeRead:
		m.read(value)
	case chargeMade:
		m.spend(0, ownSize(value))
	case chargeCopy:
		m.read(value)
		m.spend(0, ownSize(value))
	case chargeIndex:
		if value.IsString() {
			m.read(value)
		}
	case chargeItems:
		if value.IsString() {
			m.spend(0, valueBytes*len(value.AsString()))
		}
		m.spend(ownSize(value)/valueBytes, 0)
	case chargeSlice:
		m.spend(ownSize(value)/valueBytes, 0)
	case chargeBound:
		if value.IsInt() {
			m.spend(0, valueBytes*int(min(math.Abs(float64(value.AsInt())), unlimited)))
		}
	case chargePrint:
		if m.read(value); m.err == nil {
			value = jinja.NewString(pythonString(value))
			m.spend(0, ownSize(value))
		}
	case chargePass:
		m.spend(passSteps+int(value.AsInt()), int(args[2].AsInt()))
		value = jinja.Undefined()
	}
	if m.err != nil {
		return jinja.Undefined(), m.err
	}
	return value, nil
}

// read also refuses a value that is too large to print, as a list that holds another many times may be.
func (m *meter) read(value jinja.Value) {
	size := deepSize(value, m.maxBytes, 0)
	if size > m.maxBytes && m.raiseLimits() {
		size = deepSize(value, m.maxBytes, 0)
	}
	if size > m.maxBytes && m.err == nil {
		m.err = overLimit(fmt.Sprintf("it makes a value of more than %d MiB, or one that contains itself", m.maxBytes>>20))
	}
	m.spend(size/valueBytes, 0)
}

func (m *meter) spend(steps, bytes int) {
	m.steps += steps
	m.bytes += bytes
	if m.steps > m.maxSteps || m.bytes > m.maxBytes {
		m.raiseLimits()
	}
	switch {
	case m.err != nil:
	case m.steps > m.maxSteps:
		m.err = overLimit(fmt.Sprintf("it takes more than %d steps", m.maxSteps))
	case m.bytes > m.maxBytes:
		m.err = overLimit(fmt.Sprintf("it makes more than %d MiB of text and lists", m.maxBytes>>20))
	}
}

// raiseLimits adds the inputs' share, and reports whether that was still to do.
func (m *meter) raiseLimits() bool {
	inputs := m.inputs
	m.inputs = nil
	for _, input := range inputs {
		size := deepSize(input.value, unlimited, 0)
		m.maxSteps += size
		m.maxBytes += bytesPerByte * size
	}
	return inputs != nil
}

func overLimit(what string) error {
	return fmt.Errorf("%s, which is %w: correct the template, or put another in chat_template.jinja", what, errOverLimit)
}

// ownSize leaves out what a list or object holds.
func ownSize(value jinja.Value) int {
	switch {
	case value.IsString():
		return len(value.AsString())
	case value.IsList():
		return valueBytes * value.AsList().Len()
	case value.IsDict():
		return valueBytes * value.AsDict().Len()
	}
	return 0
}

// deepSize gives up, with something above limit, as soon as it is there.
func deepSize(value jinja.Value, limit, depth int) int {
	size := ownSize(value)
	switch {
	case depth > maxValueDepth:
		return limit + 1
	case value.IsList():
		for _, item := range value.AsList().Items {
			if size > limit {
				break
			}
			size += deepSize(item, limit-size, depth+1)
		}
	case value.IsDict():
		for _, key := range value.AsDict().Keys {
			if size > limit {
				break
			}
			size += len(key) + deepSize(field(value, key), limit-size, depth+1)
		}
	}
	return size
}
