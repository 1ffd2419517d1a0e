package config

import "testing"

func TestSuggest(t *testing.T) {
	for word, want := range map[string]string{"sevrer": "server", "TOKEN": "token", "url": "", "ul": "ui", "zebra": "", "": ""} {
		if got := Suggest(word, words("server token ui")); got != want {
			t.Errorf("Suggest(%q) = %q, want %q", word, got, want)
		}
	}
}
