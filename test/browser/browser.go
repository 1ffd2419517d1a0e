// Package browser drives a headless Chromium by WebDriver. It runs in a lab host, and so can reach nothing else.
package browser

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"time"

	"muster/internal/lab"
	"muster/internal/latest"
)

const (
	driverPort = "9515"
	// elementKey is the name under which WebDriver returns an element's ID.
	elementKey = "element-6066-11e4-a52e-4f735466cecf"
)

// The keys that type no character.
const (
	Tab   = "\ue004"
	Enter = "\ue007"
)

type object = map[string]any

// Browser is one window. It ends with its host.
type Browser struct {
	ctx    context.Context
	client *http.Client
	base   string
}

// Start opens a window on the host.
func Start(ctx context.Context, host *lab.Host) (*Browser, error) {
	driver, driverErr := exec.LookPath("chromedriver")
	chromium, chromiumErr := exec.LookPath("chromium")
	if err := errors.Join(driverErr, chromiumErr); err != nil {
		return nil, fmt.Errorf("%w: install Debian's chromium and chromium-driver", err)
	}
	service := host.Service("chromedriver")
	if err := service.Start([]string{driver, "--port=" + driverPort}); err != nil {
		return nil, err
	}
	b := &Browser{ctx, &http.Client{Transport: &http.Transport{DialContext: host.Dial}, Timeout: 2 * time.Minute}, "http://127.0.0.1:" + driverPort}
	for b.call(http.MethodGet, "/status", nil, nil) != nil {
		if !service.Running() || !latest.Sleep(ctx, 50*time.Millisecond) {
			log, _ := service.Log()
			return nil, errors.New("chromedriver has not come up: " + log)
		}
	}
	var session struct{ SessionID string }
	// In a lab host everything is root, as whom Chromium refuses to start with its sandbox.
	flags := strings.Fields("--headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --hide-scrollbars")
	err := b.call(http.MethodPost, "/session", object{"capabilities": object{"alwaysMatch": object{
		"goog:chromeOptions": object{"binary": chromium, "args": flags}, "goog:loggingPrefs": object{"browser": "SEVERE"},
	}}}, &session)
	if b.base += "/session/" + session.SessionID; err != nil {
		return nil, err
	}
	return b, b.Resize(1200, 800, false)
}

func (b *Browser) call(method, path string, body, result any) error {
	var payload bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&payload).Encode(body); err != nil {
			return err
		}
	}
	request, err := http.NewRequestWithContext(b.ctx, method, b.base+path, &payload)
	if err != nil {
		return err
	}
	response, err := b.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		var failure struct{ Value struct{ Message string } }
		_ = json.NewDecoder(response.Body).Decode(&failure)
		return fmt.Errorf("%s: %s: %s", path, response.Status, failure.Value.Message)
	}
	return json.NewDecoder(response.Body).Decode(&struct{ Value any }{result})
}

// Open loads a page.
func (b *Browser) Open(url string) error {
	return b.call(http.MethodPost, "/url", object{"url": url}, nil)
}

// Run runs the body of a function in the page, and waits for the promise that it may return.
func (b *Browser) Run(script string, result any, args ...any) error {
	return b.call(http.MethodPost, "/execute/sync", object{"script": script, "args": append([]any{}, args...)}, result)
}

// Text returns what a person can read in the first element that matches the selector.
func (b *Browser) Text(selector string) (text string, err error) {
	err = b.Run("return document.querySelector(arguments[0]).innerText", &text, selector)
	return text, err
}

// Click clicks, as a mouse would, the first element that matches an XPath.
func (b *Browser) Click(xpath string) error {
	element, err := b.find(xpath)
	if err != nil {
		return err
	}
	return b.call(http.MethodPost, "/element/"+element[elementKey]+"/click", object{}, nil)
}

// DoubleClick is Click, twice in a row.
func (b *Browser) DoubleClick(xpath string) error {
	element, err := b.find(xpath)
	if err != nil {
		return err
	}
	down, up := object{"type": "pointerDown", "button": 0}, object{"type": "pointerUp", "button": 0}
	actions := []object{{"type": "pointerMove", "origin": element, "x": 0, "y": 0}, down, up, down, up}
	return b.call(http.MethodPost, "/actions", object{"actions": []object{{"type": "pointer", "id": "mouse", "actions": actions}}}, nil)
}

func (b *Browser) find(xpath string) (element map[string]string, err error) {
	err = b.call(http.MethodPost, "/element", object{"using": "xpath", "value": xpath}, &element)
	return element, err
}

// Type presses one key after another.
func (b *Browser) Type(keys string) error {
	var actions []object
	for _, key := range keys {
		actions = append(actions, object{"type": "keyDown", "value": string(key)}, object{"type": "keyUp", "value": string(key)})
	}
	return b.call(http.MethodPost, "/actions", object{"actions": []object{{"type": "key", "id": "keyboard", "actions": actions}}}, nil)
}

// Resize sets the size of the page, and whether the user prefers the dark.
func (b *Browser) Resize(width, height int, dark bool) error {
	devTools := func(command string, params object) error {
		return b.call(http.MethodPost, "/goog/cdp/execute", object{"cmd": command, "params": params}, nil)
	}
	return errors.Join(
		devTools("Emulation.setDeviceMetricsOverride", object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}),
		devTools("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": map[bool]string{true: "dark", false: "light"}[dark]}}}))
}

// Screenshot returns a PNG.
func (b *Browser) Screenshot() (picture []byte, err error) {
	err = b.call(http.MethodGet, "/screenshot", nil, &picture)
	return picture, err
}

// Errors returns what scripts have thrown, and what the content security policy has stopped, since the last call.
func (b *Browser) Errors() (messages []string, err error) {
	var entries []struct{ Source, Message string }
	err = b.call(http.MethodPost, "/se/log", object{"type": "browser"}, &entries)
	for _, entry := range entries {
		if entry.Source != "network" {
			messages = append(messages, entry.Message)
		}
	}
	return messages, err
}

// Dashboard starts `muster ui` as a service of the host, and returns the link that it prints.
func Dashboard(ctx context.Context, host *lab.Host, service string, flags ...string) (string, error) {
	ui := host.Service(service)
	if err := ui.Start(append([]string{"muster", "ui", "--port", "0"}, flags...)); err != nil {
		return "", err
	}
	for {
		log, err := ui.Log()
		if _, link, found := strings.Cut(log, "\nhttp://"); found && strings.HasSuffix(link, "\n") {
			return "http://" + strings.TrimSpace(link), nil
		}
		if err != nil || !ui.Running() || !latest.Sleep(ctx, 20*time.Millisecond) {
			return "", errors.Join(errors.New("muster ui has printed no link: "+log), err)
		}
	}
}
