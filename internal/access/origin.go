package access

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
)

var hostName = regexp.MustCompile(`^[a-z0-9_]([a-z0-9._-]*[a-z0-9_])?$`)

// hostOf returns the name or address in a Host, without its port.
func hostOf(host string) string {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	return strings.TrimSuffix(strings.ToLower(strings.Trim(host, "[]")), ".")
}

// isLoopback never asks DNS: whoever controls a name can point it anywhere.
func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && address.Unmap().IsLoopback()
}

func isAddress(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}

// allowHosts notes the names, beside loopback, by which the server may be called.
func (g *Gate) allowHosts(listenHost string) error {
	for _, host := range g.options.Hosts {
		name := hostOf(host)
		if strings.Contains(host, "/") || !hostName.MatchString(name) && !isAddress(name) {
			return fmt.Errorf("--allow-host takes a name like gpu.example.com, without a scheme or a pattern, and not %q", host)
		}
		g.hosts = append(g.hosts, name)
	}
	if g.exposed {
		g.hosts = append(g.hosts, listenHost)
		if name, err := os.Hostname(); err == nil {
			g.hosts = append(g.hosts, hostOf(name))
		}
	}
	return nil
}

// knowsHost stops a page whose own name was pointed at this server, which a browser would take for one origin.
func (g *Gate) knowsHost(host string) bool {
	name := hostOf(host)
	switch {
	case name == "":
		return false
	case isLoopback(name), slices.Contains(g.hosts, name):
		return true
	case !g.exposed:
		return false
	}
	return isAddress(name) || g.tls != nil && g.tls.Certificates[0].Leaf.VerifyHostname(name) == nil
}

// isCrossOrigin reports whether a browser sent r for a page of another origin. Following a link is no such request.
func isCrossOrigin(r *http.Request) bool {
	for _, origin := range r.Header.Values("Origin") {
		if parsed, err := url.Parse(origin); err != nil || parsed.Host == "" || !strings.EqualFold(parsed.Host, r.Host) {
			return true
		}
	}
	switch r.Header.Get("Sec-Fetch-Site") {
	case "", "none", "same-origin":
		return false
	}
	return r.Method != http.MethodGet || r.Header.Get("Sec-Fetch-Dest") != "document"
}
