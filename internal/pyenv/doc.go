// Package pyenv chooses a project's Python, and installs its requirements.txt into a cached environment.
//
// Invariants:
//   - An interpreter that the user chose, by LOCKSTEP_PYTHON or a .venv, is used as it is.
//   - An environment is used only once it is complete, and is never changed after that. Using it needs
//     neither the network nor an installer.
//   - One process at a time builds an environment. What an interrupted build left is removed by the next.
//   - The rnow package is never installed: the workers provide its modules.
package pyenv
