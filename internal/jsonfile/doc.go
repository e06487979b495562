// Package jsonfile reads the JSON settings files of models and adapters, however an editor saved
// them. Every error names the file and, where there is one, the line and the key.
package jsonfile
