package datafile

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/format"
)

// shape is how a field's content is written as JSON.
type shape int

const (
	scalarShape  shape = iota
	objectShape        // its children by name
	wrapperShape       // its only child: Parquet puts two groups around a list's items, and one around a map's
	entryShape         // a key and a value of a map
)

// A field is a node of a Parquet schema.
type field struct {
	*parquet.Column
	shape    shape
	key      []byte // its name as JSON
	children []*field
	columns  []*column // of all the leaves under it
	scalar   scalarWriter

	// A value has at least this definition level if the field is there, and this repetition level if it
	// starts another item of the field.
	definition, repetition int
}

func newRoot(file *parquet.File) (*field, error) {
	elements := []format.SchemaElement(file.Metadata().Schema)
	root, err := newField(file.Root(), &elements)
	if err != nil {
		return nil, err
	}
	root.shape = objectShape
	root.children = slices.DeleteFunc(root.children, func(f *field) bool { return strings.HasPrefix(f.Name(), "__index_level_") })
	if root.gatherColumns(); len(root.columns) == 0 {
		return nil, errors.New("the Parquet file has no columns")
	}
	if len(root.columns) > maxColumns {
		return nil, errTooWide
	}
	return root, nil
}

// newField takes the field's description, and those of its children, off the front of elements.
func newField(source *parquet.Column, elements *[]format.SchemaElement) (*field, error) {
	element := &(*elements)[0]
	*elements = (*elements)[1:]
	key, err := jsontext.AppendQuote(nil, source.Name())
	if err != nil {
		return nil, damaged("a column's name is not UTF-8")
	}
	f := &field{Column: source, key: key, definition: source.MaxDefinitionLevel(), repetition: source.MaxRepetitionLevel()}
	if element.Type.Valid {
		f.columns, f.scalar = []*column{{index: source.Index()}}, writerOf(source.Type(), element)
		return f, nil
	}
	names := map[string]bool{}
	for _, below := range source.Columns() {
		if names[below.Name()] {
			return nil, fmt.Errorf("two columns are named %.80q: rename one", below.Name())
		}
		child, err := newField(below, elements)
		if err != nil {
			return nil, err
		}
		f.children, names[below.Name()] = append(f.children, child), true
	}
	if f.gatherColumns(); len(f.columns) == 0 {
		return nil, fmt.Errorf("the Parquet group %.80q has no columns: remove it", source.Name())
	}
	f.findShape(element)
	return f, nil
}

func (f *field) gatherColumns() {
	f.columns = nil
	for _, child := range f.children {
		f.columns = append(f.columns, child.columns...)
	}
}

// findShape follows the format's rules for lists and maps, those for old writers included.
func (f *field) findShape(element *format.SchemaElement) {
	f.shape = objectShape
	item := f.children[0]
	if len(f.children) > 1 || !item.Repeated() {
		return
	}
	converted := func(to deprecated.ConvertedType) bool {
		return element.ConvertedType.Valid && element.ConvertedType.V == to
	}
	_, isList := element.LogicalType.Value.(*format.ListType)
	_, isMap := element.LogicalType.Value.(*format.MapType)
	switch {
	case isList || converted(deprecated.List):
		f.shape = wrapperShape
		if len(item.children) == 1 && item.Name() != "array" && item.Name() != f.Name()+"_tuple" {
			item.shape = wrapperShape
		}
	case (isMap || converted(deprecated.Map) || converted(deprecated.MapKeyValue)) && len(item.children) == 2:
		f.shape, item.shape = wrapperShape, entryShape
	}
}

func (f *field) release() {
	for _, c := range f.columns {
		c.release()
	}
}
