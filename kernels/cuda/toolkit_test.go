//go:build toolkit

package cuda

// These tests read the machine code in the images, which the emulator never sees.

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

var targets = []string{"sm_80", "sm_90", "sm_120"}

// cards has the limits of a multiprocessor, from NVIDIA's table of compute capabilities.
var cards = [...]struct {
	major, minor      int
	threads, sharedKB int
	target            string
}{
	{8, 0, 2048, 164, "sm_80"},
	{8, 6, 1536, 100, "sm_80"},
	{8, 9, 1536, 100, "sm_80"},
	{9, 0, 2048, 228, "sm_90"},
	{12, 0, 1536, 100, "sm_120"},
}

// hotKernels has the kernels on tensor cores, and the blocks that must fit on a multiprocessor of each card.
var hotKernels = map[string][len(cards)]int{
	"linear_large":           {1, 1, 1, 2, 1},
	"linear_medium":          {2, 1, 1, 3, 1},
	"linear_small":           {2, 1, 1, 3, 1},
	"linear_thin":            {2, 1, 1, 3, 1},
	"linear_backward_large":  {1, 1, 1, 2, 1},
	"linear_backward_medium": {2, 1, 1, 3, 1},
	"lora_project":           {2, 1, 1, 3, 1},
	"lora_gradients":         {2, 1, 1, 3, 1},
	"attention_prefill_64":   {3, 2, 2, 3, 2},
	"attention_prefill_128":  {2, 1, 1, 2, 1},
	"attention_shared_64":    {3, 2, 2, 3, 2},
	"attention_shared_128":   {2, 1, 1, 2, 1},
	"attention_decode_64":    {3, 2, 2, 3, 2},
	"attention_decode_128":   {2, 1, 1, 3, 1},
	"attention_queries_64":   {3, 3, 3, 3, 3},
	"attention_queries_128":  {2, 1, 1, 2, 1},
	"attention_keys_64":      {3, 2, 2, 3, 2},
	"attention_keys_128":     {2, 1, 1, 2, 1},

	"packed_linear_large":                 {1, 1, 1, 2, 1},
	"packed_linear_medium":                {2, 1, 1, 3, 1},
	"packed_linear_small":                 {2, 1, 1, 3, 1},
	"packed_linear_thin":                  {2, 1, 1, 4, 1},
	"packed_linear_backward_large":        {1, 1, 1, 2, 1},
	"expert_linear_large":                 {1, 1, 1, 2, 1},
	"expert_linear_medium":                {2, 1, 1, 3, 1},
	"expert_linear_thin":                  {2, 1, 1, 3, 1},
	"expert_linear_backward_large":        {1, 1, 1, 2, 1},
	"packed_expert_linear_large":          {1, 1, 1, 2, 1},
	"packed_expert_linear_medium":         {2, 1, 1, 3, 1},
	"packed_expert_linear_thin":           {2, 1, 1, 4, 1},
	"packed_expert_linear_backward_large": {1, 1, 1, 2, 1},
	"expert_lora_project":                 {2, 1, 1, 3, 1},
	"expert_lora_gradients":               {2, 1, 1, 3, 1},
}

func toolkit(t *testing.T) string {
	t.Helper()
	if os.Getenv("CUDA_HOME") == "" {
		t.Fatal("set CUDA_HOME: the toolkit tests need it")
	}
	return os.Getenv("CUDA_HOME")
}

func output(t *testing.T, command *exec.Cmd) string {
	t.Helper()
	text, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", command, err, text)
	}
	return string(text)
}

// eachKernel calls visit for each kernel of each image, with its part of cuobjdump's output.
func eachKernel(t *testing.T, target, option string, visit func(e entry, text string)) {
	t.Helper()
	tools := filepath.Join(toolkit(t), "bin")
	for _, image := range images() {
		command := exec.Command(filepath.Join(tools, "cuobjdump"), option, "-arch", target, "images/"+image.stem+".fatbin")
		command.Env = append(os.Environ(), "NVDISASM_PATH="+tools)
		parts := map[string]string{}
		for _, part := range regexp.MustCompile(`Function (: )?`).Split(output(t, command), -1)[1:] {
			parts[part[:strings.IndexAny(part, ":\n")]] = part
		}
		for _, e := range image.entries {
			if parts[e.name] == "" {
				t.Fatalf("%s has no machine code for %s", e.name, target)
			}
			visit(e, parts[e.name])
		}
	}
}

// resource returns one figure from the output of cuobjdump -res-usage.
func resource(t *testing.T, text, name string) int {
	t.Helper()
	match := regexp.MustCompile(`\b` + name + `:(\d+)`).FindStringSubmatch(text)
	if match == nil {
		t.Fatalf("no %s in %q", name, text)
	}
	value, err := strconv.Atoi(match[1])
	if err != nil {
		t.Fatal(err)
	}
	return value
}

func TestToolkitFindsNoLocalMemory(t *testing.T) {
	for _, target := range targets {
		eachKernel(t, target, "-res-usage", func(e entry, text string) {
			if size := resource(t, text, "STACK") + resource(t, text, "LOCAL"); size > 0 {
				t.Errorf("%s for %s has %d bytes of local memory", e.name, target, size)
			}
		})
	}
}

func TestToolkitFindsTheInstructions(t *testing.T) {
	const mma = " HMMA.16816.F32.BF16 "
	for _, target := range targets {
		eachKernel(t, target, "-sass", func(e entry, code string) {
			want := map[string]bool{" LDL": false, " STL": false} // a spill's loads and stores
			if _, hot := hotKernels[e.name]; hot {
				want[mma], want[" LDSM."], want[" LDGSTS."] = true, true, true
			} else {
				want[mma] = e.name == "spin" // so that no hot kernel is missing from the table
			}
			for instruction, present := range want {
				if strings.Contains(code, instruction) != present {
					t.Errorf("%s for %s has %q: %v, want %v", e.name, target, instruction, !present, present)
				}
			}
		})
	}
}

func buildOccupancyCalculator(t *testing.T) string {
	includes, err := filepath.Glob(filepath.Join(toolkit(t), "targets", "*", "include"))
	if err != nil {
		t.Fatal(err)
	}
	program := filepath.Join(t.TempDir(), "occupancy")
	arguments := []string{"testdata/occupancy.cc", "-o", program}
	for _, include := range append(includes, filepath.Join(toolkit(t), "include")) {
		arguments = append(arguments, "-isystem", include)
	}
	output(t, exec.Command(cmp.Or(os.Getenv("CXX"), "g++"), arguments...))
	return program
}

func TestToolkitOccupancy(t *testing.T) {
	calculator := buildOccupancyCalculator(t)
	for i, card := range cards {
		eachKernel(t, card.target, "-res-usage", func(e entry, text string) {
			registers, static := resource(t, text, "REG"), resource(t, text, "SHARED")
			if card.major >= 9 {
				static = max(static-1024, 0) // these images count the driver's reserve, as the calculator does
			}
			command := exec.Command(calculator)
			command.Stdin = strings.NewReader(fmt.Sprintln(card.major, card.minor, card.threads, card.sharedKB<<10,
				e.threads, registers, static, e.shared))
			blocks, err := strconv.Atoi(strings.TrimSpace(output(t, command)))
			if err != nil {
				t.Fatal(err)
			}
			t.Logf("%d.%d %s: %d blocks, with %d registers and %d bytes", card.major, card.minor, e.name, blocks, registers, static+e.shared)
			if want := max(hotKernels[e.name][i], 1); blocks < want {
				t.Errorf("%s fits %d times on compute capability %d.%d, want %d", e.name, blocks, card.major, card.minor, want)
			}
		})
	}
}
