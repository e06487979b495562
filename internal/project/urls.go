package project

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
)

// URLs are addresses that may hold keys, in the user name, the path or the query. They are whole only
// one at a time: as JSON and in print the list shows just the hosts.
type URLs []string

// MarshalJSON writes the hosts.
func (u URLs) MarshalJSON() ([]byte, error) { return json.Marshal(u.hosts()) }

func (u URLs) String() string { return fmt.Sprint(u.hosts()) }

func (u URLs) hosts() []string {
	var hosts []string
	for _, address := range u {
		if parsed, err := parseURL(address); err == nil {
			hosts = append(hosts, parsed.Host)
		}
	}
	return hosts
}

// parseURL also reads the form localhost:8931.
func parseURL(address string) (*url.URL, error) {
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	return url.Parse(address)
}

// validURL wants a scheme unless there is a port, so that a key pasted alone is not taken for a host.
// An address with ${NAME} in it is checked by whoever fills in the secret.
func validURL(address string) bool {
	if strings.Contains(address, "${") {
		return true
	}
	parsed, err := parseURL(address)
	return err == nil && (parsed.Scheme == "http" || parsed.Scheme == "https") && parsed.Hostname() != "" &&
		(strings.Contains(address, "://") || parsed.Port() != "")
}
