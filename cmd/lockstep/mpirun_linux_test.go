//go:build mpi

package main

import (
	"context"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// launchers keep their traffic on this machine.
var launchers = map[string]string{
	"OpenMPI": "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none --mca odls_base_sigkill_timeout 0 " +
		"--mca oob_tcp_if_include lo --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo",
	"MPICH": "mpirun.mpich -hosts 127.0.0.1 -genv UCX_TLS self,sm",
}

// cluster starts the program under a launcher.
type cluster struct {
	*workspace
	launcher []string
}

func onBothMPIs(t *testing.T, test func(t *testing.T, c cluster, family string)) {
	t.Parallel()
	for family, launcher := range launchers {
		t.Run(family, func(t *testing.T) {
			t.Parallel()
			w := newWorkspace(t)
			w.endEarly()
			w.env = append(w.env, "TMPDIR="+t.TempDir())
			w.write("config.yml", strings.Replace(w.read("config.yml"), "batch_size: 2", "batch_size: 3", 1))
			test(t, cluster{w, strings.Fields(launcher)}, family)
		})
	}
}

// job is a launcher that has been started.
type job struct {
	cluster
	cmd            *exec.Cmd
	stdout, stderr *strings.Builder
}

// start has each rank write its process id to the file pid-RANK.
func (c cluster) start(size int, args ...string) job {
	const announce = `echo $$ > pid-${OMPI_COMM_WORLD_RANK:-$PMI_RANK}; exec "$0" "$@"`
	ctx, cancel := context.WithTimeout(c.t.Context(), 2*time.Minute)
	c.t.Cleanup(cancel)
	line := slices.Concat(c.launcher, []string{"-n", strconv.Itoa(size), "sh", "-c", announce, binary}, args)
	j := job{c, exec.CommandContext(ctx, line[0], line[1:]...), &strings.Builder{}, &strings.Builder{}}
	j.cmd.Dir, j.cmd.Env, j.cmd.Stdout, j.cmd.Stderr = c.dir, append(os.Environ(), c.env...), j.stdout, j.stderr
	j.cmd.Cancel, j.cmd.WaitDelay = func() error { return j.cmd.Process.Signal(syscall.SIGTERM) }, 10*time.Second
	check(c.t, j.cmd.Start())
	return j
}

func (j job) wait(wantSuccess bool) output {
	j.t.Helper()
	if err := j.cmd.Wait(); (err == nil) != wantSuccess {
		j.t.Fatalf("%s: got %v\n%s%s", j.cmd, err, j.stdout, j.stderr)
	}
	return output{j.stdout.String(), j.stderr.String()}
}

func (j job) awaitCheckpoint(step int) {
	j.t.Helper()
	for began := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		if _, err := os.Stat(j.path(fmt.Sprint(defaultRun, "/checkpoints/step-", step))); err == nil {
			return
		}
		if time.Since(began) > time.Minute {
			j.t.Fatalf("step %d was not saved\n%s", step, j.wait(false).stderr)
		}
	}
}

// signalAfter waits for the checkpoint of a step, and then signals a rank.
func (j job) signalAfter(step, rank int, signal syscall.Signal) {
	j.t.Helper()
	j.awaitCheckpoint(step)
	check(j.t, syscall.Kill(decode[int](j.t, j.read(fmt.Sprint("pid-", rank))), signal))
}

func (c cluster) assertTakesTheFirstStepOfOne(sizes ...int) {
	c.t.Helper()
	c.succeed("run", "trainer.max_steps=1")
	want := c.steps()[0]
	for _, size := range sizes {
		folder := fmt.Sprint("ranks-", size)
		out := c.start(size, "run", "--output", folder, "trainer.max_steps=1").wait(true)
		if count := strings.Count(out.stderr, "step 1/1"); count != 1 {
			c.t.Errorf("%d ranks showed the step %d times:\n%s", size, count, out.stderr)
		}
		if c.read(folder+"/rollouts.jsonl") != c.read(defaultRun+"/rollouts.jsonl") {
			c.t.Errorf("%d ranks sampled another batch", size)
		}
		got := decode[step](c.t, c.read(folder+"/metrics.jsonl"))
		if !(math.Abs(got.GradNorm/want.GradNorm-1) < 1e-4) || got.LogprobGap == nil || *got.LogprobGap != 0 {
			c.t.Errorf("%d ranks gave %+v, and one %+v", size, got, want)
		}
	}
}

func TestMPIRanksTakeTheFirstStepOfOne(t *testing.T) {
	onBothMPIs(t, func(_ *testing.T, c cluster, _ string) { c.assertTakesTheFirstStepOfOne(2, 3) })
}

func TestMPIRanksGiveTheReportOfOne(t *testing.T) {
	onBothMPIs(t, func(t *testing.T, c cluster, _ string) {
		args := []string{"eval", "--json", "--pass4", "--adapter", c.Adapter}
		if got, want := c.start(2, args...).wait(true).stdout, c.succeed(args...).stdout; got != want {
			t.Errorf("two ranks reported\n%s\nand one\n%s", got, want)
		}
	})
}

const endless = "trainer.max_steps=1000000"

// assertResumes goes on for two steps past the log's last, and checks that each step took its rows once.
func (c cluster) assertResumes(size int) {
	c.t.Helper()
	steps := strings.Count(c.read(defaultRun+"/metrics.jsonl"), "\n") + 2
	length := fmt.Sprint("trainer.max_steps=", steps)
	if out := c.start(size, "run", "--resume", length).wait(true); !strings.Contains(out.stderr, "resuming after step") {
		c.t.Errorf("the run began again:\n%s", out.stderr)
	}
	c.succeed("run", "--output", "unbroken", length)
	sameRow := func(a, b episode) bool { return a.Step == b.Step && a.Group == b.Group && a.Row == b.Row }
	if !slices.EqualFunc(c.episodes(), decodeLines[episode](c.t, c.read("unbroken/rollouts.jsonl")), sameRow) || len(c.steps()) != steps {
		c.t.Errorf("the logs are not those of %d steps", steps)
	}
	// Sums in another order change the last bits, but a lost step or optimizer would change far more.
	got, want := c.steps()[steps-1].GradNorm, decodeLines[step](c.t, c.read("unbroken/metrics.jsonl"))[steps-1].GradNorm
	if math.Abs(got-want) > 1e-3*want {
		c.t.Errorf("step %d has a gradient norm of %v, and in an unbroken run %v", steps, got, want)
	}
}

func TestMPIRanksLoseNothingWhenOneIsKilled(t *testing.T) {
	onBothMPIs(t, func(_ *testing.T, c cluster, _ string) {
		j := c.start(3, "run", endless, "trainer.save_step=2")
		j.signalAfter(2, 1, syscall.SIGKILL)
		j.wait(false)
		c.assertResumes(2)
	})
}

func TestMPIRanksAllStopWhenOneIsAskedTo(t *testing.T) {
	onBothMPIs(t, func(t *testing.T, c cluster, _ string) {
		j := c.start(2, "run", endless, "trainer.save_step=2")
		j.signalAfter(2, 1, syscall.SIGTERM)
		stderr := j.wait(false).stderr
		done := len(c.steps())
		assertContains(t, stderr, fmt.Sprint("saved the adapter of step ", done), fmt.Sprint("interrupted after step ", done))
		if strings.Count(stderr, "lockstep: ") != 1 {
			t.Errorf("not just rank 0 spoke:\n%s", stderr)
		}
	})
}

func TestMPIRanksStopWhileTheFirstWaitsForAnother(t *testing.T) {
	onBothMPIs(t, func(t *testing.T, c cluster, _ string) {
		c.workspace = newWordsWorkspace(t)
		c.env = append(c.env, "TMPDIR="+t.TempDir())
		c.write("hold", "four") // rank 1's task in the second step
		j := c.start(2, "run", "data.batch_size=2", "trainer.save_step=1", "trainer.eval_step=null")
		j.awaitCheckpoint(1)
		time.Sleep(time.Second) // for rank 0 to finish its part
		assertContains(t, c.succeed("status").stdout, "tiny", "running")
		c.succeed("stop", "tiny")
		assertContains(t, j.wait(false).stderr, "interrupted after step 1 of 4")
	})
}

func TestMPIRanksGiveUpOnOneThatIsFrozen(t *testing.T) {
	onBothMPIs(t, func(t *testing.T, c cluster, _ string) {
		j := c.start(2, "run", endless, "trainer.save_step=2", "--rank-timeout", "4s")
		j.signalAfter(2, 1, syscall.SIGSTOP)
		assertContains(t, j.wait(false).stderr, "rank 0", "4s")
		c.succeed("run", "--resume", fmt.Sprint("trainer.max_steps=", len(c.steps())+1))
	})
}

// twoHosts makes two network namespaces that one veth pair joins, and a stand-in for ssh that enters the second.
func (c cluster) twoHosts(name string) (first, remoteShell string) {
	first, second := name+"-a", name+"-b"
	ip := func(line string) {
		if out, err := exec.Command("ip", strings.Fields(line)...).CombinedOutput(); err != nil {
			c.t.Errorf("ip %s, which needs root: %v\n%s", line, err, out)
		}
	}
	for _, host := range []string{first, second} {
		ip("netns add " + host)
		c.t.Cleanup(func() { ip("netns delete " + host) })
	}
	ip(fmt.Sprintf("link add wire netns %s type veth peer name wire netns %s", first, second))
	for i, host := range []string{first, second} {
		ip(fmt.Sprintf("-n %s address add 192.0.2.%d/24 dev wire", host, i+1))
		ip("-n " + host + " link set wire up")
		ip("-n " + host + " link set lo up")
	}
	if c.t.Failed() {
		c.t.FailNow()
	}
	for _, host := range []string{first, second} { // the kernel takes up to a second to call a link up
		for began := time.Now(); c.ofWire(host, "operstate") != "up" && time.Since(began) < 10*time.Second; {
			time.Sleep(50 * time.Millisecond)
		}
	}
	// Each host has a name of its own, or MPI would take the two for one and use shared memory.
	remoteShell = filepath.Join(c.t.TempDir(), "enter")
	check(c.t, os.WriteFile(remoteShell, fmt.Appendf(nil, `#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
host=$1; shift
[ "$host" = 192.0.2.2 ] || exec sh -c "$*"
exec ip netns exec %s unshare --uts sh -c "hostname $host; $*"
`, second), 0o777))
	return first, remoteShell
}

func (c cluster) ofWire(host, property string) string {
	value, err := exec.Command("ip", "netns", "exec", host, "cat", "/sys/class/net/wire/"+property).Output()
	check(c.t, err)
	return strings.TrimSpace(string(value))
}

func TestMPIRanksTakeTheFirstStepOfOneAcrossANetwork(t *testing.T) {
	onBothMPIs(t, func(t *testing.T, c cluster, family string) {
		first, remoteShell := c.twoHosts(fmt.Sprint("lockstep-", os.Getpid(), "-", family))
		c.launcher = append([]string{"ip", "netns", "exec", first}, strings.Fields(map[string]string{
			"OpenMPI": "mpirun.openmpi --allow-run-as-root --bind-to none --host 192.0.2.1:2,192.0.2.2:2 --map-by node " +
				"--mca pml ob1 --mca btl self,tcp --mca plm_rsh_agent ",
			"MPICH": "mpirun.mpich -hosts 192.0.2.1,192.0.2.2 -iface wire -genv UCX_TLS self,tcp -genv UCX_NET_DEVICES wire " +
				"-launcher ssh -launcher-exec ",
		}[family]+remoteShell)...)
		c.assertTakesTheFirstStepOfOne(2, 3)
		received := c.ofWire(first, "statistics/rx_bytes")
		if gradient := len(c.read(defaultRun + adapterFile)); decode[int](t, received) < gradient {
			t.Errorf("%s bytes crossed the wire, and one gradient has about %d", received, gradient)
		}
	})
}
