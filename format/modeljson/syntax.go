package modeljson

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
)

// maxDepth bounds the nesting of lists and objects, and so the parser's stack.
const maxDepth = 32

type valueKind uint8

const (
	nullValue valueKind = iota
	boolValue
	numberValue
	stringValue
	listValue
	objectValue
)

// value is a JSON value that knows its line. encoding/json keeps neither lines nor duplicate keys.
type value struct {
	kind  valueKind
	line  int
	text  string   // a string's contents, or the spelling of a number, true, false or null
	key   string   // its name in the enclosing object
	items []*value // a list's elements or an object's members
}

// String shows the value in an error message.
func (v *value) String() string {
	switch v.kind {
	case listValue:
		return fmt.Sprintf("a list of %d", len(v.items))
	case objectValue:
		return "an object"
	case stringValue:
		return fmt.Sprintf("%.60q", v.text)
	}
	return fmt.Sprintf("%.60s", v.text)
}

// member returns an object's member, or nil if it is absent or null.
func (v *value) member(key string) *value {
	for _, item := range v.items {
		if item.key == key && item.kind != nullValue {
			return item
		}
	}
	return nil
}

// lineError is a mistake at a line of the model file.
type lineError struct {
	line int
	err  error
}

func (e *lineError) Error() string { return fmt.Sprintf("line %d: %v", e.line, e.err) }
func (e *lineError) Unwrap() error { return e.err }

func errorAt(line int, format string, args ...any) error {
	return &lineError{line, fmt.Errorf(format, args...)}
}

// scanner reads JSON with comments, trailing commas, and the Infinity and NaN that Python writes.
type scanner struct {
	rest string
	line int
}

func parseJSON(text string) (*value, error) {
	s := &scanner{rest: text, line: 1}
	v, err := s.value(0)
	if err == nil {
		err = s.skipBlanks()
	}
	if err == nil && s.rest != "" {
		err = s.unexpected("the end of the file")
	}
	return v, err
}

func (s *scanner) advance(n int) {
	s.line += strings.Count(s.rest[:n], "\n")
	s.rest = s.rest[n:]
}

func (s *scanner) skipBlanks() error {
	for {
		s.advance(len(s.rest) - len(strings.TrimLeft(s.rest, " \t\n\u00a0")))
		switch {
		case strings.HasPrefix(s.rest, "//") || strings.HasPrefix(s.rest, "#"):
			comment, _, _ := strings.Cut(s.rest, "\n")
			s.advance(len(comment))
		case strings.HasPrefix(s.rest, "/*"):
			comment, _, closed := strings.Cut(s.rest[2:], "*/")
			if !closed {
				return errorAt(s.line, "a comment opens with /* and never closes")
			}
			s.advance(len(comment) + 4)
		default:
			return nil
		}
	}
}

func (s *scanner) take(c byte) bool {
	found := s.rest != "" && s.rest[0] == c
	if found {
		s.rest = s.rest[1:]
	}
	return found
}

func (s *scanner) word() string {
	if end := strings.IndexAny(s.rest, " \t\n\u00a0,:[]{}/#\""); end >= 0 {
		return s.rest[:end]
	}
	return s.rest
}

func (s *scanner) unexpected(want string) error {
	if s.rest == "" {
		return errorAt(s.line, "expected %s, but the file ends", want)
	}
	found := s.word()
	if found == "" {
		found = s.rest[:1]
	}
	advice := ""
	if strings.ContainsAny(found, "'“”‘’") {
		advice = `; strings take straight double quotes (")`
	}
	return errorAt(s.line, "expected %s, but found %#.40q%s", want, found, advice)
}

var numberSyntax = regexp.MustCompile(`^(-?(\d+(\.\d+)?([eE][-+]?\d+)?|Infinity)|NaN)$`)

func (s *scanner) value(depth int) (v *value, err error) {
	if err := s.skipBlanks(); err != nil {
		return nil, err
	}
	v = &value{line: s.line}
	switch {
	case depth > maxDepth:
		return nil, errorAt(s.line, "lists and objects nest more than %d deep", maxDepth)
	case s.take('['):
		v.kind = listValue
		return v, s.items(v, ']', depth)
	case s.take('{'):
		v.kind = objectValue
		return v, s.items(v, '}', depth)
	case strings.HasPrefix(s.rest, `"`):
		v.kind = stringValue
		v.text, err = s.quoted()
		return v, err
	}
	switch v.text = s.word(); {
	case v.text == "null":
	case v.text == "true" || v.text == "false":
		v.kind = boolValue
	case numberSyntax.MatchString(v.text):
		v.kind = numberValue
	default:
		return nil, s.unexpected("a value (a number, a quoted string, true, false, a list or an object)")
	}
	s.advance(len(v.text))
	return v, nil
}

func (s *scanner) items(v *value, closing byte, depth int) (err error) {
	seen := map[string]bool{}
	for separated := true; ; separated = s.take(',') {
		if err := s.skipBlanks(); err != nil || s.take(closing) {
			return err
		}
		if !separated {
			return s.unexpected(fmt.Sprintf("a comma or the %c that closes line %d", closing, v.line))
		}
		key := ""
		if v.kind == objectValue {
			if key, err = s.key(); err != nil {
				return err
			}
			if seen[key] {
				return errorAt(s.line, "the key %.60q stands twice in one object; remove one", key)
			}
			seen[key] = true
		}
		item, err := s.value(depth + 1)
		if err != nil {
			return err
		}
		item.key, v.items = key, append(v.items, item)
		if err := s.skipBlanks(); err != nil {
			return err
		}
	}
}

func (s *scanner) key() (string, error) {
	if !strings.HasPrefix(s.rest, `"`) {
		return "", s.unexpected("a key in double quotes")
	}
	key, err := s.quoted()
	if err == nil {
		err = s.skipBlanks()
	}
	if err == nil && !s.take(':') {
		err = s.unexpected("a colon after the key")
	}
	return key, err
}

func (s *scanner) quoted() (string, error) {
	escaped := false
	for i := 1; i < len(s.rest) && s.rest[i] != '\n'; i++ {
		switch s.rest[i] {
		case '\\':
			escaped, i = true, i+1
		case '"':
			text := s.rest[1:i]
			if escaped && json.Unmarshal([]byte(s.rest[:i+1]), &text) != nil {
				return "", errorAt(s.line, `a string has a wrong escape; write a backslash as \\`)
			}
			s.advance(i + 1)
			return text, nil
		}
	}
	return "", errorAt(s.line, "a string does not close on its line")
}
