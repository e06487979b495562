package python

import "embed"

//go:embed lockstep_*.py
var files embed.FS

// API lists the names and sources of the modules, each after those that it imports. The last,
// lockstep_api, has the entry points.
func API() [][2]string {
	var modules [][2]string
	for _, job := range []string{
		"records", "models", "config", "hints", "schema", "arguments", "signatures", "registry",
		"judge", "names", "definitions", "outline", "api",
	} {
		name := "lockstep_" + job
		source, err := files.ReadFile(name + ".py")
		if err != nil {
			panic("python: " + err.Error())
		}
		modules = append(modules, [2]string{name, string(source)})
	}
	return modules
}
