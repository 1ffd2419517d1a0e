package address

import (
	"strings"
	"testing"
)

func TestParseSpan(t *testing.T) {
	for text, want := range map[string]string{
		"192.0.2.240-192.0.2.250": "192.0.2.240-192.0.2.250", " 192.0.2.1 - 192.0.2.2\r": "192.0.2.1-192.0.2.2", "192.0.2.7": "192.0.2.7-192.0.2.7",
		"192.0.2.240/28": "192.0.2.240-192.0.2.255", "2001:DB8::100/124": "2001:db8::100-2001:db8::10f",
		"192.0.2.241/28": "did you mean 192.0.2.240/28", "192.0.2.240-250": "such as", "": "such as", "192.0.2.9-192.0.2.1": "a later one",
		"192.0.2.1-2001:db8::1": "same family", "127.0.0.0/8": "routable", "0.0.0.0/0": "routable", "fe80::1%eth0": "routable",
	} {
		span, err := ParseSpan(text)
		if err == nil && span.String() != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, %v; want %s", text, span, err, want)
		}
	}
}

func FuzzParseSpan(f *testing.F) {
	f.Add("192.0.2.240/28")
	f.Add("2001:db8::1-2001:db8::f")
	f.Fuzz(func(t *testing.T, text string) {
		if span, err := ParseSpan(text); err == nil {
			if again, err := ParseSpan(span.String()); again != span || !span.Contains(span.First) || !span.Contains(span.Last) {
				t.Errorf("%v comes back as %v, %v", span, again, err)
			}
		}
	})
}
