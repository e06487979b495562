package cuda

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"testing"
	"time"

	"lockstep/kernels"
)

// peerVariable makes this program another rank of a test's group.
const peerVariable = "LOCKSTEP_TEST_PEER"

type peer struct {
	GroupOptions
	Behaviour string
}

// behaviours are what a peer can do once it has joined.
var behaviours = map[string]func(*Group) error{
	"exercises":  exercise,
	"dies":       func(g *Group) error { g.Abort(0); return nil },
	"is stuck":   func(*Group) error { time.Sleep(time.Minute); return nil },
	"goes wrong": func(g *Group) error { _ = g.Sum(context.Background(), 0, 0); return nil },
}

func TestMain(m *testing.M) {
	if os.Getenv(peerVariable) == "" {
		os.Exit(m.Run())
	}
	if err := runPeer(os.Getenv(peerVariable)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runPeer(description string) error {
	var p peer
	if err := json.Unmarshal([]byte(description), &p); err != nil {
		return err
	}
	g, err := JoinGroup(context.Background(), p.GroupOptions)
	if err != nil {
		return err
	}
	return errors.Join(behaviours[p.Behaviour](g), g.Close())
}

// newPlace returns rank 0 of a new group.
func newPlace(t *testing.T, size int) GroupOptions {
	t.Helper()
	id, err := NewGroupID()
	if err != nil {
		t.Fatal(err)
	}
	return GroupOptions{ID: id, Size: size, Timeout: time.Minute}
}

// startPeer starts a process that is killed when the test ends.
func startPeer(t *testing.T, p peer) *exec.Cmd {
	t.Helper()
	description, err := json.Marshal(p)
	if err != nil {
		t.Fatal(err)
	}
	command := exec.CommandContext(t.Context(), os.Args[0])
	command.Env = append(os.Environ(), peerVariable+"="+string(description))
	command.Stderr = t.Output()
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = command.Wait() })
	return command
}

// joinPeers makes this process rank 0 of a group in which each rank has the card of its number.
func joinPeers(t *testing.T, size int, behaviour string) (*Group, []*exec.Cmd) {
	t.Helper()
	place := newPlace(t, size)
	var peers []*exec.Cmd
	for rank := 1; rank < size; rank++ {
		p := peer{place, behaviour}
		p.Rank, p.GPU = rank, rank
		peers = append(peers, startPeer(t, p))
	}
	g, err := JoinGroup(t.Context(), place)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := g.Close(); err != nil {
			t.Error(err)
		}
	})
	return g, peers
}

// exercise checks each collective on one rank.
func exercise(g *Group) error {
	b, err := Open(g.Rank())
	if err != nil {
		return err
	}
	return errors.Join(checkSum(g, b), checkAllGather(g), checkBroadcast(g), b.Close())
}

// checkSum adds during a capture, as a run may while its engine samples.
func checkSum(g *Group, b kernels.Backend) error {
	values, want := make([]float32, 100_003), make([]float32, 100_003)
	for i := range values {
		values[i] = float32(i * (g.Rank() + 1) % 1000)
		for rank := range g.Size() {
			want[i] += float32(i * (rank + 1) % 1000)
		}
	}
	want[len(want)-1] = values[len(values)-1] // lies past the sum
	buffer, err := b.Alloc(4 * len(values))
	if err != nil {
		return err
	}
	b.Upload(buffer, floatBytes(values))
	if err := b.Sync(); err != nil {
		return err
	}
	var summed error
	_, captured := b.Capture(func() { summed = g.Sum(context.Background(), buffer.Addr, len(values)-1) })
	got := make([]byte, buffer.Size)
	if err := errors.Join(summed, captured, b.Download(got, buffer)); err != nil {
		return err
	}
	if !bytes.Equal(got, floatBytes(want)) {
		return fmt.Errorf("rank %d has a wrong sum", g.Rank())
	}
	return nil
}

func floatBytes(values []float32) []byte {
	encoded, _ := binary.Append(nil, binary.LittleEndian, values) // fails only on other types
	return encoded
}

// message returns bytes that every rank can work out.
func message(seed, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(data)
	return data
}

func checkAllGather(g *Group) error {
	for _, lengths := range [][]int{{0}, {5, 0, 3}, {7, exchangeBytes/g.Size() + 9}} {
		of := func(rank int) []byte { return message(rank, lengths[rank%len(lengths)]) }
		all, err := g.AllGather(context.Background(), of(g.Rank()))
		if err != nil {
			return err
		}
		for rank := range g.Size() {
			if !bytes.Equal(all[rank], of(rank)) {
				return fmt.Errorf("with lengths %v, rank %d has wrong bytes from rank %d", lengths, g.Rank(), rank)
			}
		}
	}
	return nil
}

func checkBroadcast(g *Group) error {
	for _, length := range []int{0, 3, exchangeBytes + 1} {
		got, err := g.Broadcast(context.Background(), message(g.Rank(), length+g.Rank()))
		if err != nil {
			return err
		}
		if !bytes.Equal(got, message(0, length)) {
			return fmt.Errorf("rank %d has wrong bytes from a broadcast of %d", g.Rank(), length)
		}
	}
	return nil
}
