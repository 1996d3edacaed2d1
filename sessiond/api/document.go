package api

import (
	"encoding/json"
	"fmt"
	"os"
)

// Document is a T as it crosses the bus or lies on disk: a string of JSON.
type Document[T any] string

// Encode turns plain data into a document.
func Encode[T any](value T) Document[T] {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err) // only for channels, functions and the like
	}
	return Document[T](EscapeJSON(text))
}

// Decode reads a document. It ignores fields that it does not know.
func (d Document[T]) Decode() (value T, err error) {
	err = json.Unmarshal([]byte(d), &value)
	return value, err
}

// ReadDocument decodes a file. With an error it returns the zero value.
func ReadDocument[T any](path string) (zero T, _ error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return zero, err
	}
	value, err := Document[T](text).Decode()
	if err != nil {
		return zero, fmt.Errorf("%s: %w", path, err)
	}
	return value, nil
}

// ReadFormat is ReadDocument for a file whose "version" must be the one given.
func ReadFormat[T interface{ Format() int }](path string, version int) (zero T, _ error) {
	value, err := ReadDocument[T](path)
	if err == nil && value.Format() != version {
		return zero, fmt.Errorf("%s has format %d, not %d", path, value.Format(), version)
	}
	return value, err
}
