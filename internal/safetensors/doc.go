// Package safetensors reads and writes the weight files of Hugging Face models and adapters.
//
// Opening checks a header against its limits and the size of the file. Files are read and not mapped, so
// that one that shrinks or is overwritten meanwhile is an error, and neither a crash nor wrong weights.
package safetensors
