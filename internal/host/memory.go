package host

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"lockstep/kernels"
	"lockstep/lora"
)

// maxSpilled bounds the open files.
const maxSpilled = 4096

// memory counts the host memory of adapters, and keeps the weights of samplers there or on the disk.
type memory struct {
	Options
	used, spilled atomic.Int64 // written under the lock, which a spill holds for long

	mutex sync.Mutex
	held  []*frozen // whose weights are in memory
	files int
}

func valueBytes(l *lora.Layout) int { return l.Size * kernels.F32.Size() }

// resize changes what one trainer has set aside. Only growing can fail.
func (m *memory) resize(from, to int) error {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	return m.take(from, to)
}

// keep sets memory aside for f's weights.
func (m *memory) keep(f *frozen) error {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if err := m.take(0, valueBytes(f.layout)); err != nil {
		return err
	}
	m.held = append(m.held, f)
	return nil
}

func (m *memory) take(from, to int) error {
	if to > m.Memory {
		return fmt.Errorf("the adapter needs %d bytes of host memory, but the limit for all is %d: lower its rank", to, m.Memory)
	}
	for int(m.used.Load())+to-from > m.Memory {
		if err := m.spillOldest(); err != nil {
			return fmt.Errorf("%w: %d of %d bytes of host memory are taken, and %w", ErrBusy, m.used.Load(), m.Memory, err)
		}
	}
	m.used.Add(int64(to - from))
	return nil
}

func (m *memory) spillOldest() error {
	if m.SpillDir == "" || len(m.held) == 0 {
		return errors.New("none can move to the disk")
	}
	f := slices.MinFunc(m.held, func(a, b *frozen) int { return byLastUse(&a.tenant, &b.tenant) })
	bytes := valueBytes(f.layout)
	if int(m.spilled.Load())+bytes > m.Spill || m.files == maxSpilled {
		return fmt.Errorf("the disk holds its limit of %d samplers or %d bytes", maxSpilled, m.Spill)
	}
	file, err := writeUnnamed(m.SpillDir, kernels.Bytes(f.values))
	if err != nil {
		return err
	}
	f.mutex.Lock()
	f.values, f.file = nil, file
	f.mutex.Unlock()
	m.held = without(m.held, f)
	m.files++
	m.used.Add(-int64(bytes))
	m.spilled.Add(int64(bytes))
	return nil
}

func writeUnnamed(dir string, content []byte) (*os.File, error) {
	file, err := os.CreateTemp(dir, "spill-")
	if err != nil {
		return nil, err
	}
	if err = os.Remove(file.Name()); err == nil {
		_, err = file.Write(content)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// drop frees f's weights, wherever they are.
func (m *memory) drop(f *frozen) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	bytes := int64(valueBytes(f.layout))
	if f.file == nil {
		f.values = nil
		m.held = without(m.held, f)
		m.used.Add(-bytes)
		return
	}
	_ = f.file.Close() // nothing in it is wanted
	m.files--
	m.spilled.Add(-bytes)
}

func (m *memory) report(s *Stats) {
	s.MemoryBytes, s.MemoryLimit, s.SpilledBytes = int(m.used.Load()), m.Memory, int(m.spilled.Load())
}
