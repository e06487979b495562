// Command numbersearch prints the warm-up conversations of the number-search template, as JSON Lines. A clumsy
// scripted player plays a project's first training tasks through the agent, so the prompts are those that a model reads.
package main
