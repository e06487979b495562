// Package tensorname holds the names by which a model.Source knows its tensors, for the code that lists a
// checkpoint's and the code that loads them. They are Hugging Face's.
package tensorname
