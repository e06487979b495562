// Package driver binds the CUDA driver API at run time, so that one binary starts with or without it.
//
// A Device is one card's primary context and one stream. Every call makes the context current first, so
// a Device may move between threads; it is not safe for concurrent use. Copies are asynchronous, and
// take only memory from AllocHost.
package driver
