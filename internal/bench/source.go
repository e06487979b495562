package bench

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"lockstep/internal/hub"
	"lockstep/model"
)

// withModel calls load with the shape and the weights that name stands for: one of Shapes, a folder or
// a Hugging Face name. quantize is as model.Config.Quantized takes it, and log may be nil.
func withModel(ctx context.Context, name, quantize string, log io.Writer, load func(model.Config, model.Source) error) error {
	if c, ok := shapes()[name]; ok {
		c, err := c.Quantized(quantize)
		if err != nil {
			return err
		}
		return load(c, model.RandomWeights(0))
	}
	log = cmp.Or(log, io.Discard)
	dir, err := hub.Resolve(ctx, name, hub.Options{Progress: log})
	if err != nil {
		return fmt.Errorf("%w (the shapes that need no files are %s)", err, strings.Join(Shapes(), ", "))
	}
	c, err := model.ReadConfig(dir)
	if err != nil {
		return err
	}
	if c, err = c.Quantized(quantize); err != nil {
		return err
	}
	weights, err := model.OpenCheckpoint(dir, c, func(text string) { _, _ = fmt.Fprintln(log, "notice:", text) })
	if err != nil {
		return err
	}
	defer func() { _ = weights.Close() }() // it was only read
	return load(c, weights)
}

// quantized names a model in a report.
func quantized(name, quantize string) string {
	if quantize == "" || quantize == "none" {
		return name
	}
	return name + " in " + quantize
}
