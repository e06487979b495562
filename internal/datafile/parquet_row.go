package datafile

import (
	"fmt"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/parquet-go/parquet-go"
)

// An assembly is a row that is being put together from its columns. Its methods take the repetition
// level that the next value of each column must have, which finds columns that are out of step.
type assembly struct {
	text  []byte
	fault error // a value that JSON cannot hold; the columns are still in step
}

// field writes a field that may be null or repeated.
func (a *assembly) field(f *field, repetition int) error {
	first, err := expect(f.columns[0], repetition)
	switch {
	case err != nil:
		return err
	case len(a.text) > maxRecordBytes:
		return errRowTooLong
	case f.Repeated():
		return a.items(f, repetition, first.DefinitionLevel() < f.definition)
	case first.DefinitionLevel() < f.definition:
		a.text = append(a.text, "null"...)
		return skipAbsent(f, repetition)
	}
	return a.content(f, repetition)
}

var errRowTooLong = fmt.Errorf("the row is %w: shorten it", errTooLong)

func (a *assembly) items(f *field, repetition int, empty bool) error {
	brackets := "[]"
	if f.shape == entryShape {
		brackets = "{}"
	}
	if empty {
		a.text = append(a.text, brackets...)
		return skipAbsent(f, repetition)
	}
	for before := brackets[0]; ; before, repetition = ',', f.repetition {
		a.text = append(a.text, before)
		if err := a.content(f, repetition); err != nil {
			return err
		}
		next, err := f.columns[0].peek()
		if next == nil || next.RepetitionLevel() != f.repetition {
			a.text = append(a.text, brackets[1])
			return err
		}
	}
}

// content writes a field that is there, or one item of it.
func (a *assembly) content(f *field, repetition int) (err error) {
	switch f.shape {
	case scalarShape:
		err = a.scalar(f, repetition)
	case objectShape:
		err = a.object(f, repetition)
	case wrapperShape:
		err = a.field(f.children[0], repetition)
	case entryShape:
		err = a.entry(f, repetition)
	}
	if err == nil && len(a.text) > maxRecordBytes {
		return errRowTooLong
	}
	return err
}

func (a *assembly) object(f *field, repetition int) error {
	before := byte('{')
	for _, child := range f.children {
		a.text, before = append(append(append(a.text, before), child.key...), ':'), ','
		if err := a.field(child, repetition); err != nil {
			return err
		}
	}
	a.text = append(a.text, '}')
	return nil
}

func (a *assembly) entry(f *field, repetition int) error {
	start := len(a.text)
	if err := a.field(f.children[0], repetition); err != nil {
		return err
	}
	if key := a.text[start:]; len(key) > 0 && key[0] != '"' {
		a.text, _ = jsontext.AppendQuote(a.text[:start], string(key)) // valid, unless fault is set
	}
	a.text = append(a.text, ':')
	return a.field(f.children[1], repetition)
}

func (a *assembly) scalar(f *field, repetition int) error {
	c := f.columns[0]
	value, err := expect(c, repetition)
	if err != nil {
		return err
	}
	if value.DefinitionLevel() != f.definition {
		return errOutOfStep
	}
	if value.Kind() == parquet.ByteArray && len(value.ByteArray()) > maxRecordBytes {
		return errRowTooLong
	}
	if a.text, err = f.scalar(a.text, *value); err != nil && a.fault == nil {
		a.fault = fmt.Errorf("the column %.80q holds %w: change the value, or remove the column", strings.Join(f.Path(), "."), err)
	}
	c.unread = c.unread[1:]
	return nil
}

// skipAbsent passes the one value that each column has for a null or an empty list.
func skipAbsent(f *field, repetition int) error {
	for _, c := range f.columns {
		value, err := expect(c, repetition)
		if err != nil {
			return err
		}
		if value.DefinitionLevel() != f.definition-1 {
			return errOutOfStep
		}
		c.unread = c.unread[1:]
	}
	return nil
}

var errOutOfStep = damaged("its columns do not add up to rows")

func expect(c *column, repetition int) (*parquet.Value, error) {
	value, err := c.peek()
	if err == nil && (value == nil || value.RepetitionLevel() != repetition) {
		return nil, errOutOfStep
	}
	return value, err
}
