package policy

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

// Text is a valid policy file, to be edited without disturbing the admin's comments and layout.
type Text string

// locate returns the range of the expression that sets a key, if any, and that of the body of the key's section.
func (t Text) locate(key string) (expression, body []int) {
	r := reader{}
	r.parser.Reset([]byte(t))
	section, _, dotted := strings.Cut(key, ".")
	if !dotted {
		body = []int{0, len(t)}
	}
	prefix := ""
	for r.parser.NextExpression() {
		node := r.parser.Expression()
		name, _ := r.key(node)
		if node.Kind == unstable.KeyValue {
			if start := int(node.Raw.Offset); prefix+name == key {
				expression = []int{start, start + int(node.Raw.Length)}
			}
			continue
		}
		keys := node.Key()
		keys.Next()
		at := int(keys.Node().Raw.Offset)
		if body != nil && body[1] == len(t) {
			body[1] = strings.LastIndex(string(t[:at]), "\n") + 1
		}
		if prefix = name + "."; dotted && name == section {
			body = []int{at + strings.Index(string(t[at:])+"\n", "\n") + 1, len(t)}
		}
	}
	return expression, body
}

// Sets reports whether the file gives a key a value on a line of its own.
func (t Text) Sets(key string) bool {
	expression, _ := t.locate(key)
	return expression != nil
}

// Set gives a key a value. It takes the place of the key's commented default, if that is there.
func Set[V ~string | bool | []string](t Text, key string, value V) (Text, error) {
	encoded, err := toml.Marshal(map[string]V{"": value})
	if err != nil {
		return t, err
	}
	_, literal, _ := strings.Cut(strings.TrimSpace(string(encoded)), " = ")
	if !strings.ContainsAny(literal, `"\`) {
		literal = strings.ReplaceAll(literal, "'", `"`) // as the manual writes it
	}
	if !strings.HasSuffix(string(t), "\n") {
		t += "\n"
	}
	name := key[strings.Index(key, ".")+1:]
	span, body := t.locate(key)
	line := name + " = " + literal
	switch {
	case span != nil:
		written, _, _ := strings.Cut(string(t[span[0]:span[1]]), "=")
		line = written + "= " + literal
	case body == nil:
		span, line = []int{0, 0}, key+" = "+literal+"\n"
	default:
		commented := regexp.MustCompile(`(?m)^#` + regexp.QuoteMeta(name) + ` = [^#\r\n]*[^#\s]`)
		if span = commented.FindStringIndex(string(t[body[0]:body[1]])); span == nil {
			span, line = []int{0, 0}, line+"\n"
		}
		span = []int{body[0] + span[0], body[0] + span[1]}
	}
	edited := t[:span[0]] + Text(line) + t[span[1]:]
	if _, err := Parse(File, []byte(edited)); err != nil {
		return t, fmt.Errorf("cannot write %s = %s to %s; add that line by hand (%w)", key, literal, File, err)
	}
	return edited, nil
}
