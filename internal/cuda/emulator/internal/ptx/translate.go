package ptx

import (
	"fmt"
	"strings"
)

// maxLines is what the line field of the runtime's Stamp can hold.
const maxLines = 1<<18 - 1

// maxConstantBytes is a device's constant memory.
const maxConstantBytes = 64 << 10

// Module is a translated PTX file.
type Module struct {
	Source  string
	Kernels []string
}

// module is a translation in progress.
type module struct {
	lexer     *lexer
	functions strings.Builder
	table     strings.Builder // the entries of Module::kernels
	names     []string
	shared    map[string]variable
	constants []byte
	addresses map[string]string // of the constants
}

// Translate returns the C++ for a PTX file.
func Translate(source string) (translated Module, err error) {
	defer func() {
		switch caught := recover().(type) {
		case nil:
		case failure:
			err = caught.error
		default:
			panic(caught)
		}
	}()
	if strings.Count(source, "\n") >= maxLines {
		failAt(maxLines, "the file is too long: split it")
	}
	m := &module{lexer: newLexer(source), shared: map[string]variable{}, addresses: map[string]string{}}
	for m.lexer.token != "" {
		m.directive()
	}
	return Module{Source: m.source(), Kernels: m.names}, nil
}

func (m *module) directive() {
	l := m.lexer
	switch l.token {
	case ".version", ".target", ".file":
		l.skipLine()
	case ".address_size":
		l.next()
		l.expect("64")
	case ".visible", ".weak", ".extern":
		l.next()
	case ".section":
		l.skipPast("}")
	case ".shared":
		l.next()
		v := l.parseVariable()
		m.shared[v.name] = v
		l.expect(";")
	case ".global", ".const":
		l.next()
		m.addConstant(l.parseVariable())
		l.expect(";")
	case ".entry":
		l.next()
		newKernel(m).translate()
	case ".func":
		failAt(l.line, "calls are not supported: inline the function, or remove the printf or assert")
	default:
		failAt(l.line, "unknown directive %s", l.token)
	}
}

// addConstant places a module's variable. All are read-only here, whichever space they are declared in.
func (m *module) addConstant(v variable) {
	start := roundUp(len(m.constants), v.align)
	if start+v.size > maxConstantBytes {
		failAt(m.lexer.line, "the module's variables take more than %d bytes", maxConstantBytes)
	}
	m.constants = append(m.constants, make([]byte, start+v.size-len(m.constants))...)
	copy(m.constants[start:], v.initial)
	m.addresses[v.name] = fmt.Sprintf("(kConstantWindow + %d)", start)
}

func (m *module) source() string {
	var constants strings.Builder
	for _, b := range m.constants {
		fmt.Fprintf(&constants, "%d, ", b)
	}
	return fmt.Sprintf(`#include "arithmetic.h"

using namespace emulator;

%s
static const Kernel kernels[] = {
%s{}};
static const u8 constants[] = {%s0};
extern "C" [[gnu::visibility("default")]] const Module emulator_module = {kernels, constants, %d};
`, &m.functions, &m.table, &constants, len(m.constants))
}

func roundUp(n, step int) int { return (n + step - 1) / step * step }
