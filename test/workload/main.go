// Command workload is what the pods of tests, benchmarks and the demo run.
package main

import (
	"fmt"
	"os"
	"time"
)

const usage = `usage: workload COMMAND
  serve             answer HTTP on port 8080 with the pod's name and the caller's address
  relay             serve, on TCP 8081 and UDP 8080 too, and call another workload when asked
  fetch URL         print the page
  resolve NAME      print the name's addresses
  keep-resolving NAME FILE
                    ask for the name fifty times a second, and write how that goes to the file
  api PATH          print the Kubernetes API's answer, asking as the pod's service account
  webhook CERT KEY  refuse every admission review, over TLS on port 8443
  operator CERT KEY keep a Secret for each Widget, and serve their webhooks on port 8443
  write FILE TEXT   make the file hold the text
  ledger FILE       for each HTTP request on port 8080, add a numbered line to the file, and answer with the number
  read FILE         print the file
  count             print a numbered line five times a second`

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(args []string) error {
	is := func(command string, operands int) bool { return len(args) == operands+1 && args[0] == command }
	switch {
	case is("serve", 0):
		return serve()
	case is("relay", 0):
		return relay()
	case is("fetch", 1):
		return fetch(args[1])
	case is("resolve", 1):
		return resolve(args[1])
	case is("keep-resolving", 2):
		return keepResolving(args[1], args[2])
	case is("api", 1):
		return callAPI(args[1])
	case is("webhook", 2):
		return serveWebhook(args[1], args[2])
	case is("operator", 2):
		return operate(args[1], args[2])
	case is("write", 2):
		return os.WriteFile(args[1], []byte(args[2]), 0o600)
	case is("ledger", 1):
		return serveLedger(args[1])
	case is("read", 1):
		return read(args[1])
	case is("count", 0):
		return count()
	}
	return fmt.Errorf("%s", usage)
}

func read(path string) error {
	content, err := os.ReadFile(path)
	if err == nil {
		_, err = os.Stdout.Write(content)
	}
	return err
}

func count() error {
	tick := time.Tick(200 * time.Millisecond)
	for n := 1; ; n++ {
		if _, err := fmt.Println("line", n); err != nil {
			return err
		}
		<-tick
	}
}
