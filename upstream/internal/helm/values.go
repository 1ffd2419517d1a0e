package helm

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/strvals"
)

var (
	// syntaxError matches the parser's complaints that have a line. Its others quote the source.
	syntaxError   = regexp.MustCompile(`yaml: (line \d+: [^\n]*)`)
	escapeOrComma = regexp.MustCompile(`\\.|,`)
)

func (j *job) values() (map[string]any, error) {
	merged := map[string]any{}
	for _, file := range j.Values {
		values, err := loader.LoadValues(strings.NewReader(file.Text))
		if err != nil {
			if match := syntaxError.FindStringSubmatch(err.Error()); match != nil {
				return nil, fmt.Errorf("%s, near %s", file.Name, match[1])
			}
			return nil, fmt.Errorf("%s is not a YAML mapping", file.Name)
		}
		if file.Secret {
			j.secrets.addLeaves(values)
		}
		merged = loader.MergeMaps(merged, values)
	}
	for _, key := range slices.Sorted(maps.Keys(j.Set)) {
		if err := set(merged, key, j.Set[key]); err != nil {
			return nil, fmt.Errorf("spec.set: %q cannot be set: give a path such as a.b[0].c, and a string, a whole number or a boolean", key)
		}
	}
	return merged, nil
}

// set follows k3s: a string stays a string, unless it is true, false or null.
func set(values map[string]any, key string, value any) error {
	switch value := value.(type) {
	case nil:
		return strvals.ParseInto(key+"=null", values)
	case bool:
		return strvals.ParseInto(key+"="+strconv.FormatBool(value), values)
	case float64:
		return strvals.ParseInto(key+"="+strconv.FormatFloat(value, 'f', -1, 64), values)
	case string:
		if slices.Contains([]string{"true", "false", "null"}, strings.ToLower(value)) {
			return strvals.ParseInto(key+"="+value, values)
		}
		return strvals.ParseIntoString(key+"="+escapeCommas(value), values)
	default:
		return fmt.Errorf("a %T cannot be set", value)
	}
}

// escapeCommas escapes those that follow an even number of backslashes, and so would end the value.
func escapeCommas(value string) string {
	return escapeOrComma.ReplaceAllStringFunc(value, func(match string) string {
		if match == "," {
			return `\,`
		}
		return match
	})
}
