// Package bytesize spells amounts of memory, alike in every plan and refusal.
package bytesize
