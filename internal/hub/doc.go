// Package hub turns the name of a Hugging Face model into a folder, and fetches files of data sets, by
// way of the cache that Python's huggingface_hub uses.
//
// A file appears in the cache only after its size and checksum were checked, and a revision becomes the
// cached one only after all its files are there. What is cached is checked again (intact.go).
// The token goes to the endpoint and to no other host.
package hub
