// Command targets prints the GPU bundle's measurements beside the figures that one H100 must reach.
// Its arguments are the JSON files of the stages that passed, each named after its stage. It does
// not import package bench, which would add the kernels to the bundle once more.
package main
