package dashboard

import (
	"embed"
	"io/fs"
	"net/http"
	"strings"
)

//go:embed web
var web embed.FS

const contentPolicy = "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"

// Source returns the run folders that may be shown now.
type Source func() []string

// Handler serves the runs of folders to anyone. [Start] puts it behind the rules of package access.
func Handler(folders Source) http.Handler {
	mux := http.NewServeMux()
	newAPI(folders).addRoutes(mux)
	mux.HandleFunc("GET /static/{file...}", func(w http.ResponseWriter, r *http.Request) { serveFile(w, r, r.PathValue("file")) })
	mux.HandleFunc("GET /", func(w http.ResponseWriter, r *http.Request) { serveFile(w, r, "index.html") })
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentPolicy)
		w.Header().Set("Referrer-Policy", "no-referrer")
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	})
}

func serveFile(w http.ResponseWriter, r *http.Request, name string) {
	if info, err := fs.Stat(web, "web/"+name); err != nil || info.IsDir() {
		http.NotFound(w, r)
		return
	}
	http.ServeFileFS(w, r, web, "web/"+name)
}

// isPublic is given only clean, decoded paths.
func isPublic(path string) bool {
	return path != "/api" && !strings.HasPrefix(path, "/api/")
}
