package tui

import (
	"slices"

	"lockstep/internal/trace"
)

// An item is what a node of the tree stands for.
type item interface {
	label() string // one escaped line
	style() style
	fields() []trace.Field
}

// A storedItem has more fields on the disk. They are read when it is chosen, and are not searched.
type storedItem interface {
	storedFields() []trace.Field
}

type node struct {
	item
	parent   *node
	children []*node
	order    int // among its siblings
	open     bool
}

// add puts a child after those of the same or a lower order.
func (n *node) add(it item, order int) *node {
	child := &node{item: it, parent: n, order: order}
	place := len(n.children)
	for place > 0 && n.children[place-1].order > order {
		place--
	}
	n.children = slices.Insert(n.children, place, child)
	return child
}

// depth is 0 for the children of the tree's root, which is not shown.
func (n *node) depth() int {
	if n.parent == nil {
		return -1
	}
	return n.parent.depth() + 1
}

func (n *node) within(ancestor *node) bool {
	return n != nil && (n == ancestor || n.parent.within(ancestor))
}

// descendants appends them from the top down, with or without those that are folded away.
func (n *node) descendants(list []*node, folded bool) []*node {
	for _, child := range n.children {
		if list = append(list, child); child.open || folded {
			list = child.descendants(list, folded)
		}
	}
	return list
}

func (n *node) marker() string {
	switch {
	case len(n.children) == 0:
		return "  "
	case n.open:
		return "▾ "
	}
	return "▸ "
}
