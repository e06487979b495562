package ranks

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// ErrCards marks a list of cards that cannot be used as it was given.
var ErrCards = errors.New("--gpus")

// ParseCards reads a list such as 0,1,3.
func ParseCards(list string) ([]int, error) {
	var cards []int
	for item := range strings.SplitSeq(list, ",") {
		number, err := strconv.ParseUint(strings.TrimSpace(item), 10, 16)
		if err != nil {
			return nil, fmt.Errorf("%q is not a card's number: give a list such as 0,1,2,3", item)
		}
		if slices.Contains(cards, int(number)) {
			return nil, fmt.Errorf("card %d is listed twice", number)
		}
		cards = append(cards, int(number))
	}
	return cards, nil
}

// CheckCards refuses cards that this machine lacks, and a process that is already one of several.
func CheckCards(cards []int, gpus GPUs) error {
	if l, err := findLauncher(os.Getenv); err != nil {
		return err
	} else if l != nil {
		return fmt.Errorf("%w starts its own ranks: leave it out under %s, where each rank takes a card by itself", ErrCards, l.name)
	}
	count, err := gpus.Count()
	if err != nil {
		return err
	}
	switch last := slices.Max(cards); {
	case count == 0:
		return fmt.Errorf("%w: no GPU was found; lockstep doctor says why", ErrCards)
	case last >= count:
		return fmt.Errorf("%w: there is no card %d; the visible cards count from 0 to %d", ErrCards, last, count-1)
	}
	return nil
}

// OnCard returns the only rank of a job on one card, which needs neither a child process nor NCCL.
func OnCard(card int) *Member {
	return &Member{Group: alone{}, Place: cardPlace(card, 1), sumsOnGPU: true}
}

// cardPlace is the place of one of so many ranks that this process's machine runs alike.
func cardPlace(card, size int) Place {
	place := placeAmong(slices.Repeat([]view{ownView()}, size), 0)
	place.GPU, place.OnlyGPU = card, true
	return place
}

type alone struct{}

func (alone) Rank() int      { return 0 }
func (alone) Size() int      { return 1 }
func (alone) Close() error   { return nil }
func (alone) Abort(code int) { os.Exit(code) }

func (alone) AllGather(_ context.Context, mine []byte) ([][]byte, error) { return [][]byte{mine}, nil }
func (alone) Broadcast(_ context.Context, data []byte) ([]byte, error)   { return data, nil }
func (alone) Sum(context.Context, uintptr, int) error                    { return nil }
