package tree

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// hostsLabel is set by each host for itself.
const hostsLabel = "security.selinux"

// sized makes a call that says how much room it needs, and again if that has grown meanwhile.
func sized(call func([]byte) (int, error)) (string, error) {
	for {
		size, err := call(nil)
		if err != nil || size == 0 {
			return "", err
		}
		value := make([]byte, size)
		if size, err = call(value); !errors.Is(err, unix.ERANGE) {
			return string(value[:max(size, 0)]), err
		}
	}
}

// attributeNames takes the path of a descriptor, which leads to a link itself and not to its target.
func attributeNames(path string) ([]string, error) {
	list, err := sized(func(into []byte) (int, error) { return unix.Listxattr(path, into) })
	if errors.Is(err, unix.ENOTSUP) {
		return nil, nil
	}
	names := slices.DeleteFunc(strings.Split(list, "\x00"), func(name string) bool { return name == "" || name == hostsLabel })
	slices.Sort(names)
	return names, err
}

func attributesOf(path string) (attributes []Attribute, _ error) {
	names, err := attributeNames(path)
	for _, name := range names {
		value, err := sized(func(into []byte) (int, error) { return unix.Getxattr(path, name, into) })
		if err == nil {
			attributes = append(attributes, Attribute{name, value})
		} else if !errors.Is(err, unix.ENODATA) {
			return nil, err
		}
	}
	return attributes, err
}

// setAttributes also takes away others, such as those that a folder's default ACL has handed down.
func setAttributes(path string, attributes []Attribute) error {
	names, err := attributeNames(path)
	for _, name := range names {
		err = errors.Join(err, unix.Removexattr(path, name))
	}
	for _, attribute := range attributes {
		if attribute.Name == hostsLabel {
			continue
		}
		if err := unix.Setxattr(path, attribute.Name, []byte(attribute.Value), 0); err != nil {
			return fmt.Errorf("set the extended attribute %.100q: %w", attribute.Name, err)
		}
	}
	return err
}
