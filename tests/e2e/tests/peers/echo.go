// Echo says what it saw. usage: echo PORT
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
)

func echo(writer http.ResponseWriter, request *http.Request) {
	body, _ := io.ReadAll(request.Body)
	writer.Header()["X-Trace-ID"] = []string{"1"}
	for number := range 150 {
		writer.Header().Add("Set-Cookie", fmt.Sprintf("c%d=1", number))
	}
	_ = json.NewEncoder(writer).Encode(map[string]any{
		"method":   request.Method,
		"target":   request.RequestURI,
		"action":   request.Header.Get("SOAPAction"),
		"body":     string(body),
		"trailers": request.Trailer,
		"cookie":   len(request.Header.Get("Cookie")),
		"local":    strings.HasPrefix(request.RemoteAddr, "127.0.0.1:"),
	})
}

func main() {
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Args[1], http.HandlerFunc(echo)))
}
