package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"time"
)

const requiredGain = 2

func main() {
	steps := flag.Int("steps", 16, "of each run")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := compare(ctx, *steps)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "overlap:", err)
		os.Exit(1)
	}
}

func compare(ctx context.Context, steps int) error {
	if steps < 1 {
		return errors.New("-steps must be at least 1")
	}
	const batch = groups * groupSize
	// The last run has no more episodes in play than the first, which shows how much of the gain is from that.
	runs := []run{{staleness: 0, open: batch}, {staleness: 1, open: 2 * batch}, {staleness: 3, open: 4 * batch}, {staleness: 3, open: batch}}
	const judged = 2
	rates := make([]float64, len(runs))
	fmt.Println("staleness  in play  episodes  seconds  episodes/min  gain  mean lag  largest")
	for i, r := range runs {
		r.steps, r.shortestDelay = steps, 100*time.Millisecond
		m, err := r.measure(ctx)
		if err != nil {
			return err
		}
		rates[i] = float64(m.episodes) / m.duration.Minutes()
		fmt.Printf("%9d  %7d  %8d  %7.1f  %12.1f  %4.2f  %8.2f  %7d\n",
			r.staleness, r.open, m.episodes, m.duration.Seconds(), rates[i], rates[i]/rates[0], m.lag.Mean, m.lag.Max)
	}
	if gain := rates[judged] / rates[0]; gain < requiredGain {
		return fmt.Errorf("a staleness of %d gains %.2f times, and must gain %d", runs[judged].staleness, gain, requiredGain)
	}
	return nil
}
