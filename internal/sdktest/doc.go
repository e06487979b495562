// Package sdktest holds tests only. They build the lockstep command, start lockstep serve on loopback with a tiny
// model, and use it through the real, unmodified Python clients: tinker, at two versions, and openai.
//
// They are behind the build tag sdk and need no network. LOCKSTEP_TINKER_PYTHON names a Python that has the newest
// tinker and openai, and LOCKSTEP_TINKER_OLD_PYTHON one that has tinker 0.7.0. Both also need PyTorch, Transformers
// and PEFT, which supply the expected values. make check-sdk installs them.
//
// A client's environment is built from nothing, so that no key, proxy or address of the developer's reaches it.
package sdktest
