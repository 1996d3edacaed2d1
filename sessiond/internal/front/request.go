package front

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

const maxCreateSize = 16 << 20

// object is a JSON object whose fields stay as they came, known or not. Like dockerd, it ignores the case of names.
type object map[string]json.RawMessage

// get leaves value as it is if there is no such field.
func (o object) get(name string, value any) error {
	for _, key := range slices.Sorted(maps.Keys(o)) {
		if strings.EqualFold(key, name) {
			if err := json.Unmarshal(o[key], value); err != nil {
				return fmt.Errorf("the request's %s cannot be read: %w", name, err)
			}
		}
	}
	return nil
}

func (o object) set(name string, value any) {
	maps.DeleteFunc(o, func(key string, _ json.RawMessage) bool { return strings.EqualFold(key, name) })
	o[name], _ = json.Marshal(value) // each value here has come from JSON, or is text
}

// creation is what the front reads of a new container's HostConfig. It may change the first two.
type creation struct {
	parent   string
	requests []object // DeviceRequests, as --gpus makes them
	devices  []struct{ PathOnHost string }
}

// amend has place change the body of a request to create a container.
func amend(r *http.Request, pid int, place placeFunc) (warning string, err error) {
	text, err := io.ReadAll(io.LimitReader(r.Body, maxCreateSize+1))
	if err != nil {
		return "", err
	}
	if len(text) > maxCreateSize {
		return "", fmt.Errorf("the container's configuration is over the limit of %d MiB", maxCreateSize>>20)
	}
	var body, host object
	if err := json.Unmarshal(text, &body); err != nil || body == nil {
		return "", errors.New("the container's configuration is not a JSON object")
	}
	if err := body.get("HostConfig", &host); err != nil {
		return "", err
	}
	var c creation
	if err := errors.Join(host.get("CgroupParent", &c.parent),
		host.get("DeviceRequests", &c.requests), host.get("Devices", &c.devices)); err != nil {
		return "", err
	}
	if warning, err = place(r.Context(), pid, &c); err != nil {
		return "", err
	}
	if c.parent != "" {
		if host == nil {
			host = object{}
		}
		if host.set("CgroupParent", c.parent); c.requests != nil {
			host.set("DeviceRequests", c.requests)
		}
		body.set("HostConfig", host)
		text, err = json.Marshal(body)
	}
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(text)), int64(len(text)), nil
	return warning, err
}

// warn adds a warning to dockerd's answer about a new container. The client prints it.
func warn(r *http.Response, warning string) error {
	if warning == "" || r.StatusCode != http.StatusCreated {
		return nil
	}
	defer r.Body.Close()
	answer, warnings := object{}, []string{}
	if err := errors.Join(json.NewDecoder(r.Body).Decode(&answer), answer.get("Warnings", &warnings)); err != nil {
		return err
	}
	answer.set("Warnings", append(warnings, "gpu-sessiond: "+warning))
	text, err := json.Marshal(answer)
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(text)), int64(len(text))
	r.Header.Set("Content-Length", strconv.Itoa(len(text)))
	return err
}
