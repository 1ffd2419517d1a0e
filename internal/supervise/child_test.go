package supervise_test

import (
	"fmt"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"
)

const behaviourVariable = "SUPERVISE_TEST_BEHAVIOUR"

// TestMain lets the test binary stand in for a component.
func TestMain(m *testing.M) {
	switch os.Getenv(behaviourVariable) {
	case "":
		os.Exit(m.Run())
	case "crash":
		fmt.Print(os.Args[1])
		// os.Exit would let a coverage build have the last word.
		syscall.Exit(3)
	case "last":
		_ = os.Remove(os.Args[1])
		listener, _ := net.Listen("unix", os.Args[1])
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	case "serve":
		stopping := make(chan os.Signal, 1)
		signal.Notify(stopping, syscall.SIGTERM)
		journal := os.NewFile(3, "journal")
		fmt.Println(strings.Join(os.Environ(), "\n"))
		_, _ = fmt.Fprintln(journal, "started", strings.Join(os.Args, " "))
		<-stopping
		_, _ = fmt.Fprintln(journal, "stopped", os.Args[0])
	}
}
