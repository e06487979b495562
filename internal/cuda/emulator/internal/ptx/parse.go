package ptx

import "strings"

// maxVariableBytes is more than a block's shared memory, and than a thread's local memory.
const maxVariableBytes = 1 << 20

// operand is a name or a literal, an address [text+offset], or a list: {a, b} or a|b.
type operand struct {
	text    string
	negated bool
	offset  int
	list    []operand
}

// elements returns the members of a list, or else the operand itself.
func (o operand) elements() []operand {
	if o.list == nil {
		return []operand{o}
	}
	return o.list
}

type instruction struct {
	line     int
	guard    operand
	opcode   string // with its modifiers
	operands []operand
}

// variable is declared in a state space other than registers.
type variable struct {
	name        string
	size, align int
	initial     []byte
}

// parseInstruction reads what follows the opcode.
func (l *lexer) parseInstruction(in instruction) instruction {
	for !l.accept(";") {
		in.operands = append(in.operands, l.parseOperand())
		l.accept(",")
	}
	return in
}

func (l *lexer) parseOperand() operand {
	if l.accept("[") {
		address := l.parseOperand()
		l.expect("]")
		return address
	}
	var o operand
	if l.accept("{") {
		for !l.accept("}") {
			o.list = append(o.list, l.parseOperand())
			l.accept(",")
		}
		return o
	}
	o.negated = l.accept("!")
	o.text = l.signedWord()
	if l.accept("+") {
		o.offset = l.integer()
	}
	if l.accept("|") {
		return operand{list: []operand{o, l.parseOperand()}}
	}
	return o
}

// parseVariable reads what follows the state space, as in `.align 4 .b8 name[16] = {1, 2}`.
func (l *lexer) parseVariable() variable {
	var v variable
	if l.accept(".align") {
		v.align = l.count(maxVariableBytes)
	}
	width := l.parseType().size()
	if width == 0 {
		failAt(l.line, "a predicate can only be a register")
	}
	v.size = width
	v.align = max(v.align, width)
	if l.accept(".ptr") {
		l.skipPast(".align")
		l.integer()
	}
	v.name = l.next()
	for l.accept("[") {
		if l.token == "]" {
			v.size = 0
		} else {
			v.size *= l.count(maxVariableBytes / max(v.size, 1))
		}
		l.expect("]")
	}
	if l.accept("=") {
		v.initial = l.parseInitializer(width)
	}
	return v
}

func (l *lexer) parseInitializer(width int) []byte {
	var bytes []byte
	line := l.line
	for _, element := range l.parseOperand().elements() {
		bits, ok := literalBits(element.text)
		if !ok {
			failAt(line, "unsupported initial value %q", element.text)
		}
		for i := range width {
			bytes = append(bytes, byte(bits>>(8*i)))
		}
	}
	return bytes
}

func (l *lexer) parseType() dataType {
	t, ok := typeNamed(strings.TrimPrefix(l.token, "."))
	if !ok {
		failAt(l.line, "unsupported type %q", l.token)
	}
	l.next()
	return t
}

// parseShape reads up to three extents.
func (l *lexer) parseShape() [3]int {
	shape := [3]int{l.integer(), 1, 1}
	for i := 1; i < len(shape) && l.accept(","); i++ {
		shape[i] = l.integer()
	}
	return shape
}
