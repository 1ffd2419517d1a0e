package config

import "github.com/spf13/pflag"

// IsPrivate reports whether the flag is a setting whose value may hold a secret.
func IsPrivate(flag *pflag.Flag) bool {
	typed, ours := flag.Value.(*flagTexts)
	return ours && typed.setting.private
}
