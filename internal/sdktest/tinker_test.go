//go:build sdk

package sdktest

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"lockstep/internal/fixture"
)

// refusedRoutes only make sense for a hosted service, or are called only if a server asks for them, which ours does
// not. They must fail for good. Every other route in the SDK's source must succeed.
var refusedRoutes = []string{
	"DELETE auth/apikey/me",
	"GET audit",
	"GET auth/apikey/me",
	"GET billing/usage/checkpoints/current",
	"GET billing/usage/events",
	"GET sessions/{session_id}/trace_export",
	"POST auth/token",
	"POST create_custom_loss",
	"POST external_weights_upload_finish",
	"POST external_weights_upload_start",
	"POST join_sampling_session",
	"POST retrieve_futures",
}

// The two versions get different models: one whose head is tied to its embeddings, and one whose head is not.

func TestSDKTinkerNewest(t *testing.T) { testTinker(t, newestPython, "qwen3") }

func TestSDKTinkerOld(t *testing.T) { testTinker(t, oldPython, "qwen2") }

func testTinker(t *testing.T, python, family string) {
	t.Parallel()
	model := fixture.LoadWithTokenizer(t, family).Model
	p := startProxy(t, "--model", model, "--state", t.TempDir())
	runPython(t, python, p.url, []string{"MODEL=" + model},
		"-W", "ignore", "-m", "unittest", "discover", "--verbose", "--start-directory", "testdata/tinker")

	listing := runPython(t, python, p.url, nil, "testdata/tinker/routes.py")
	routes := strings.Split(strings.TrimSpace(string(listing)), "\n")
	if !slices.Contains(routes, "POST asample") {
		t.Fatalf("the SDK's routes were not found in its source: %q", routes)
	}
	for _, route := range routes {
		checkRoute(t, route, p.answered())
	}
	t.Logf("%d routes in the SDK's source", len(routes))
}

func checkRoute(t *testing.T, route string, hits []hit) {
	pattern := routePattern(route)
	var statuses []int
	for _, h := range hits {
		if pattern.MatchString(h.method + " " + strings.TrimPrefix(h.path, "/api/v1/")) {
			statuses = append(statuses, h.status)
		}
	}
	if len(statuses) == 0 {
		t.Errorf("%s is in the SDK's source, but the suite never calls it", route)
		return
	}
	served, refused := slices.Min(statuses) < http.StatusBadRequest, slices.Contains(refusedRoutes, route)
	if served == refused || slices.Max(statuses) >= http.StatusInternalServerError {
		slices.Sort(statuses)
		t.Errorf("%s was answered with %v (listed as refused: %v)", route, slices.Compact(statuses), refused)
	}
}

// routePattern matches the requests for a route such as "GET sessions/{session_id}". A checkpoint's id has a slash.
func routePattern(route string) *regexp.Regexp {
	route = strings.ReplaceAll(route, "{checkpoint_id}", "[^/]+/[^/]+")
	return regexp.MustCompile("^" + regexp.MustCompile(`\{\w+\}`).ReplaceAllString(route, "[^/]+") + "$")
}
