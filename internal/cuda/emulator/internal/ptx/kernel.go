package ptx

import (
	"fmt"
	"maps"
	"strconv"
	"strings"
)

const (
	// sharedGap is left unmapped around each shared variable, so that an overrun misses its neighbour.
	sharedGap = 1024
	// maxLoops bounds the backward branches of one thread, which turns a hang into a report.
	maxLoops = 1 << 22
)

// scope holds the registers of one pair of braces. A family `%r<9>` is stored under "%r".
type scope struct {
	id        int
	registers map[string]dataType
}

// kernel is the translation of one entry point.
type kernel struct {
	module *module
	lexer  *lexer
	name   string

	declarations, body strings.Builder
	declared           map[string]bool
	scopes             []scope
	scopeCount         int
	multiplies         []instruction   // read, and not yet translated
	labels             map[string]bool // those above the current line

	addresses      map[string]string // of variables, within their spaces
	parameters     map[string]int    // their offsets
	parameterBytes int
	localBytes     int
	sharedRanges   string
	sharedEnd      int
	dynamicAlign   int

	maxThreads    int
	requiredBlock [3]int
}

func newKernel(m *module) *kernel {
	return &kernel{
		module:       m,
		lexer:        m.lexer,
		name:         m.lexer.next(),
		declared:     map[string]bool{},
		labels:       map[string]bool{},
		addresses:    maps.Clone(m.addresses),
		parameters:   map[string]int{},
		dynamicAlign: 16,
	}
}

func (k *kernel) translate() {
	k.parseParameters()
	for !k.lexer.accept("{") {
		k.parseTuning()
	}
	k.openScope()
	for len(k.scopes) > 0 {
		k.statement()
	}
	k.finish()
}

func (k *kernel) parseParameters() {
	l := k.lexer
	l.expect("(")
	for !l.accept(")") {
		l.expect(".param")
		v := l.parseVariable()
		offset := roundUp(k.parameterBytes, v.align)
		k.parameters[v.name] = offset
		k.addresses[v.name] = strconv.Itoa(offset)
		k.parameterBytes = offset + v.size
		l.accept(",")
	}
}

func (k *kernel) parseTuning() {
	l := k.lexer
	switch line, directive := l.line, l.next(); directive {
	case ".maxntid":
		shape := l.parseShape()
		k.maxThreads = shape[0] * shape[1] * shape[2]
	case ".reqntid":
		k.requiredBlock = l.parseShape()
	case ".minnctapersm", ".maxnreg":
		l.integer()
	default:
		failAt(line, "unknown directive %s", directive)
	}
}

func (k *kernel) statement() {
	l := k.lexer
	if l.token == ".loc" {
		l.skipLine()
		return
	}
	in := instruction{line: l.line}
	if l.token == multiplyOpcode {
		in.opcode = l.next()
		k.addMultiply(l.parseInstruction(in))
		return
	}
	k.flushMultiplies()
	if l.accept("@") {
		in.guard = operand{negated: l.accept("!"), text: l.next()}
	}
	switch word := l.next(); {
	case word == "{":
		k.openScope()
	case word == "}":
		k.scopes = k.scopes[:len(k.scopes)-1]
	case word == ".pragma":
		l.skipPast(";")
	case word == ".shared":
		k.placeShared(l.parseVariable())
		l.expect(";")
	case word == ".local":
		k.placeLocal(l.parseVariable())
		l.expect(";")
	case word == ".reg":
		k.parseRegisters(l.parseType())
	case strings.HasPrefix(word, ".reg."):
		k.parseRegisters((&lexer{token: word[len(".reg"):], line: in.line}).parseType())
	case word[0] == '.':
		failAt(in.line, "unknown directive %s", word)
	case l.accept(":"):
		k.labels[word] = true
		fmt.Fprintf(&k.body, "%s:;\n", identifier(word))
	default:
		in.opcode = word
		k.instruction(l.parseInstruction(in))
	}
}

func (k *kernel) openScope() {
	k.scopes = append(k.scopes, scope{id: k.scopeCount, registers: map[string]dataType{}})
	k.scopeCount++
}

func (k *kernel) parseRegisters(t dataType) {
	l := k.lexer
	for !l.accept(";") {
		k.scopes[len(k.scopes)-1].registers[l.next()] = t
		if l.accept("<") {
			l.skipPast(">")
		}
		l.accept(",")
	}
}

// register returns the C++ variable for a register. It starts as all ones, which is NaN in every format.
func (k *kernel) register(name string) (string, dataType, bool) {
	for i := len(k.scopes) - 1; i >= 0; i-- {
		t, ok := k.scopes[i].registers[name]
		if !ok {
			t, ok = k.scopes[i].registers[strings.TrimRight(name, "0123456789")]
		}
		if !ok {
			continue
		}
		local := identifier(name) + "_" + strconv.Itoa(k.scopes[i].id)
		if !k.declared[local] {
			k.declared[local] = true
			fmt.Fprintf(&k.declarations, "%s %s = %s;\n", t, local, unwritten(t))
		}
		return local, t, true
	}
	return "", dataType{}, false
}

func unwritten(t dataType) string {
	if t.class == float {
		return "-" + call(builtin("nan", t), `""`)
	}
	return "-1"
}

// address returns the address of a variable. A module's shared variables are placed when first used.
func (k *kernel) address(name string) (string, bool) {
	if v, ok := k.module.shared[name]; ok && k.addresses[name] == "" {
		k.placeShared(v)
	}
	address, ok := k.addresses[name]
	return address, ok
}

func (k *kernel) placeShared(v variable) {
	if v.size == 0 {
		k.dynamicAlign = max(k.dynamicAlign, v.align)
		k.addresses[v.name] = k.prefix() + "_dynamic"
		return
	}
	start := k.nextShared(v.align)
	k.addresses[v.name] = strconv.Itoa(start)
	k.sharedRanges += fmt.Sprintf("{%d, %d}, ", start, v.size)
	k.sharedEnd = start + v.size
}

// nextShared returns an address with no more alignment than was asked for, so that a missing alignas shows.
func (k *kernel) nextShared(align int) int { return roundUp(k.sharedEnd+sharedGap, 2*align) + align }

func (k *kernel) placeLocal(v variable) {
	start := roundUp(k.localBytes, v.align)
	k.addresses[v.name] = strconv.Itoa(start)
	k.localBytes = start + v.size
}

func (k *kernel) prefix() string { return "kernel" + strconv.Itoa(len(k.module.names)) }

func (k *kernel) finish() {
	m := k.module
	prefix := k.prefix()
	fmt.Fprintf(&m.functions, "// %s\n", k.name)
	fmt.Fprintf(&m.functions, "static const Range %s_shared[] = {%s{}};\n", prefix, k.sharedRanges)
	fmt.Fprintf(&m.functions, "constexpr u32 %s_dynamic = %d;\n", prefix, k.nextShared(k.dynamicAlign))
	fmt.Fprintf(&m.functions, "static void %s(Thread& t) {\nu32 loops = 0;\n%s%s}\n\n", prefix, &k.declarations, &k.body)
	fmt.Fprintf(&m.table, "{%q, %s, %d, %[2]s_shared, %[2]s_dynamic, %[4]d, %d, {%d, %d, %d}},\n",
		k.name, prefix, k.parameterBytes, k.localBytes, k.maxThreads,
		k.requiredBlock[0], k.requiredBlock[1], k.requiredBlock[2])
	m.names = append(m.names, k.name)
}

// identifier makes a C++ name, different for different PTX names.
func identifier(name string) string {
	if rest, ok := strings.CutPrefix(name, "%"); ok {
		name = "r" + rest
	} else {
		name = "n" + name
	}
	return strings.ReplaceAll(strings.ReplaceAll(name, "S", "SS"), "$", "S_")
}
